"""Answers a search. The store only proposes chunks; Postgres says which of them this user may be given."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from sqlalchemy import select

from indexer.catalog import Catalog
from indexer.embedding.embedder import Embedder, EmbedderError, QueryVector
from indexer.keywords import Keywords, names_in, query_keywords, searchable
from indexer.search.fusion import CANDIDATES, Evidence, fuse, is_weak
from indexer.store.interface import Scope, Scores, StoreRefused, VectorStore, label
from shared.backends import Backends
from shared.db.note_tables import note_chunks, notes
from shared.db.rows import Row
from shared.errors import Unavailable
from shared.notes.paths import owners_seen_by
from shared.notes.search import Found, Hit, Search
from shared.notes.tags import tag_key

_MOST_CANDIDATES = 2000
_SERVED = select(
    note_chunks.c.id, notes.c.path, note_chunks.c.revision, note_chunks.c.position, note_chunks.c.text
).where(notes.c.id == note_chunks.c.note_id, note_chunks.c.edition == notes.c.served_edition)


@dataclass(frozen=True, slots=True)
class _Candidates:
    rows: dict[int, Row]
    keywords: Scores
    # None if vectors could not be asked.
    vectors: Scores | None


class Searcher:
    def __init__(self, backends: Backends, store: VectorStore, embedder: Embedder, catalog: Catalog) -> None:
        self._db = backends.db
        self._least_similarity = backends.settings.weak_similarity
        self._store = store
        self._embedder = embedder
        self._catalog = catalog

    async def search(self, search: Search) -> Found:
        if not search.query.strip():
            return Found(items=[], mode=search.mode, weak=True)
        meaning = asyncio.create_task(self._meaning(search))
        try:
            terms = query_keywords(search.query) if search.mode != "vectors" else {}
            found = await self._candidates(search, terms, meaning)
            query = await meaning
        finally:
            meaning.cancel()
        best = _best_by_keywords(found)
        evidence = Evidence(
            understood=query.understood if query else 0,
            coverage=len(terms.keys() & query_keywords(best).keys()) / max(1, len(terms)),
            has_name=bool(names_in(search.query) & names_in(best)),
        )
        scores = fuse(found.keywords, found.vectors or {}, evidence)
        hits = [_hit(found.rows[point], score) for point, score in scores.items()]
        hits.sort(key=lambda hit: (-hit.score, hit.id))
        return Found(
            items=hits[: search.limit],
            mode="keywords" if found.vectors is None else search.mode,
            weak=is_weak(found.vectors or {}, evidence, self._least_similarity),
        )

    async def _candidates(
        self, search: Search, terms: Keywords, meaning: Awaitable[QueryVector | None]
    ) -> _Candidates:
        owners, tag = owners_seen_by(search.user_id), tag_key(search.tag or "")
        scope = Scope([label(owner) for owner in owners], label(tag) if tag else None)
        wanted = depth = max(CANDIDATES, search.limit)
        while True:
            keywords, vectors = await asyncio.gather(
                self._by_keywords(terms, scope, depth), self._by_meaning(meaning, scope, depth)
            )
            served = _SERVED.where(
                note_chunks.c.id.in_(keywords | (vectors or {})), notes.c.owner.in_(owners)
            )
            async with self._db.connection() as conn:
                rows = {row.id: row for row in await conn.execute(served)}
            # Points of deleted chunks, or of an edition that does not serve yet, can crowd out the rest.
            crowded = any(
                len(half) == depth and len(half.keys() & rows.keys()) < wanted
                for half in (keywords, vectors or {})
            )
            if not crowded or depth >= _MOST_CANDIDATES:
                return _Candidates(
                    rows, _kept(keywords, rows, wanted), vectors and _kept(vectors, rows, wanted)
                )
            depth = min(8 * depth, _MOST_CANDIDATES)

    async def _meaning(self, search: Search) -> QueryVector | None:
        if search.mode == "keywords":
            return None
        try:
            return await self._embedder.query(search.query, search.user_id)
        except EmbedderError:
            return None

    async def _by_keywords(self, terms: Keywords, scope: Scope, depth: int) -> Scores:
        if not terms:
            return {}
        return await self._store.query(self._catalog.known["keywords"].name, terms, scope, depth)

    async def _by_meaning(
        self, meaning: Awaitable[QueryVector | None], scope: Scope, depth: int
    ) -> Scores | None:
        query, collection = await meaning, self._catalog.known.get("vector")
        if query is None or collection is None or collection.model != self._catalog.model:
            return None
        if not collection.is_made:
            return {}
        if collection.size != len(query.vector):
            return None
        try:
            return await self._store.query(collection.name, query.vector.tolist(), scope, depth)
        except (Unavailable, StoreRefused):
            return None


def _kept(scores: Scores, rows: dict[int, Row], count: int) -> Scores:
    return dict([(point, score) for point, score in scores.items() if point in rows][:count])


def _best_by_keywords(found: _Candidates) -> str:
    ranked = [
        (-score, found.rows[point].path, found.rows[point].text) for point, score in found.keywords.items()
    ]
    _, path, chunk = min(ranked, default=(0, "", ""))
    return searchable(path, [], chunk)


def _hit(row: Row, score: float) -> Hit:
    return Hit(f"{row.path}#{row.position}", row.path, row.revision, row.text, round(score, 5))
