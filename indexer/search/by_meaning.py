"""Vector search. After a change of model, the old model's vectors are used until re-embedding completes."""

from contextlib import suppress
from dataclasses import dataclass

from indexer.catalog import Catalog, Collection
from indexer.embedding.choice import open_embedder
from indexer.embedding.embedder import Embedder, EmbedderError, QueryVector, model_identity
from indexer.store.interface import Scope, Scores, StoreRefused, VectorStore
from shared.backends import Backends
from shared.errors import Unavailable
from shared.settings.notes import DEFAULT_EMBEDDER

# The default model scores even unrelated texts far higher than most models do.
_WEAK_SIMILARITY = {DEFAULT_EMBEDDER: 0.65}
_USUAL_WEAK_SIMILARITY = 0.35


@dataclass(frozen=True, slots=True)
class EmbeddedQuery:
    """A query's vector, with the collection that it can be compared with."""

    query: QueryVector
    collection: Collection
    weak_similarity: float


class SearchByMeaning:
    def __init__(self, backends: Backends, store: VectorStore, embedder: Embedder, catalog: Catalog) -> None:
        self._backends = backends
        self._store = store
        self._catalog = catalog
        # Keyed by `model_identity`.
        self._embedders = {catalog.model: embedder}

    async def follow_catalog(self) -> None:
        """Keeps the previous embedding model loaded while its collection exists, and closes it afterwards."""
        previous = self._catalog.known.get("previous")
        model = previous.model if previous else None
        await self._close_all_but(model)
        if model is None or model == self._catalog.model:
            return
        settings = self._backends.settings.model_copy(update={"embedding_model": _name_of(model)})
        # If more than the name has changed, such as the endpoint, the previous model cannot be asked.
        if model_identity(settings) != model:
            return
        if model not in self._embedders:
            self._embedders[model] = open_embedder(settings, self._backends.db)
        try:
            await self._embedders[model].load()
        except EmbedderError as error:
            raise Unavailable("The previous embedder") from error

    async def embed(self, text: str, user_id: str) -> EmbeddedQuery | None:
        """Embeds a query. Returns None if no model with vectors in the store is available."""
        for collection in (self._catalog.known.get("previous"), self._catalog.known.get("vector")):
            if collection is None or collection.model not in self._embedders:
                continue
            with suppress(EmbedderError):
                query = await self._embedders[collection.model].query(text, user_id)
                if collection.size in (None, len(query.vector)):
                    weak_similarity = self._weak_similarity(collection.model) - query.cosine_offset
                    return EmbeddedQuery(query, collection, weak_similarity)
        return None

    async def nearest(self, meaning: EmbeddedQuery, scope: Scope, limit: int) -> Scores | None:
        """Returns the scores of the chunks nearest to the query, or None if the vector store fails."""
        if not meaning.collection.is_created:
            return {}
        try:
            return await self._store.query(
                meaning.collection.name, meaning.query.vector.tolist(), scope, limit
            )
        except (Unavailable, StoreRefused):
            return None

    async def close(self) -> None:
        await self._close_all_but(None)

    async def _close_all_but(self, previous: str | None) -> None:
        for model in self._embedders.keys() - {self._catalog.model, previous}:
            await self._embedders.pop(model).close()

    def _weak_similarity(self, model: str) -> float:
        chosen = self._backends.settings.weak_similarity
        return _WEAK_SIMILARITY.get(_name_of(model), _USUAL_WEAK_SIMILARITY) if chosen is None else chosen


def _name_of(identity: str) -> str:
    return identity.rpartition("@")[0]
