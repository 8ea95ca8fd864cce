"""The indexer: it works off the notes' tasks, and answers the other services' searches."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from uuid import uuid4

import msgspec
from fastapi import Request, Response

from indexer.catalog import Catalog
from indexer.embedding.embedder import Embedder, model_identity
from indexer.pipeline.pipeline import Pipeline
from indexer.search.searcher import Searcher
from indexer.store.embedded import EmbeddedStore
from indexer.store.interface import VectorStore
from shared.backends import Backends, open_backends
from shared.errors import Invalid, StartupError, Unavailable
from shared.notes.search import Search
from shared.service import Service
from shared.service.app import require_token
from shared.settings import Settings

# The store refills from Postgres, so a cache will do.
_DEFAULT_DATA_DIR = Path("~/.cache/anabranch")
_SEARCH_SECONDS = 12


class Indexer(Service):
    _pipeline: Pipeline
    _searcher: Searcher

    def __init__(self, settings: Settings) -> None:
        if settings.internal_token is None:
            raise StartupError(
                "ANABRANCH_INTERNAL_TOKEN is not set. Give all three services the same random secret."
            )
        super().__init__(settings, title="indexer", lifespan=Indexer._live)
        self._token = settings.internal_token
        self.add_api_route("/internal/ready", self._serving, status_code=204)
        self.add_api_route("/internal/search", self._search, methods=["POST"])
        self.add_api_route("/internal/drop", self._drop, methods=["POST"], status_code=204)

    @asynccontextmanager
    async def _live(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            store, name = _open_store(self.settings)
            stack.push_async_callback(store.close)
            # A store that is away may still come. The pipeline checks its version when it does.
            with suppress(Unavailable):
                await store.check_version()
            backends = await stack.enter_async_context(open_backends(self.settings))
            embedder = _open_embedder(backends)
            stack.push_async_callback(embedder.close)
            catalog = Catalog(backends.db, store, model_identity(self.settings))
            self._searcher = Searcher(backends, store, embedder, catalog)
            self._pipeline = Pipeline(backends, store, embedder, catalog, name)
            await stack.enter_async_context(self._pipeline.running())
            self.needs = {"postgres": backends.check_postgres, "vector_store": self._pipeline.check_store}
            self.uses = {"redis": backends.check_redis, "embedder": self._pipeline.check_embedder}
            yield

    async def _serving(self, request: Request) -> None:
        self._admit(request)
        await self._pipeline.check_store()

    async def _search(self, request: Request) -> Response:
        self._admit(request)
        try:
            search = msgspec.json.decode(await request.body(), type=Search)
        except msgspec.DecodeError as error:
            raise Invalid("invalid_request", str(error)) from None
        try:
            async with asyncio.timeout(_SEARCH_SECONDS):
                await self._pipeline.wait_for_store()
                found = await self._searcher.search(search)
        except TimeoutError:
            raise Unavailable("The vector store") from None
        return Response(msgspec.json.encode(found), media_type="application/json")

    async def _drop(self, request: Request) -> None:
        self._admit(request)
        await self._pipeline.drop_now()

    def _admit(self, request: Request) -> None:
        require_token(request, self._token, "ANABRANCH_INTERNAL_TOKEN")


def create_app(settings: Settings) -> Service:
    return Indexer(settings)


# The two below import on demand, since each library takes a second and tens of megabytes.


def _open_store(settings: Settings) -> tuple[VectorStore, str]:
    """Returns the store and the name to lead under. One that reopens its folder gets its lease back."""
    if settings.qdrant_url:
        from indexer.store.server import ServerStore, connect

        return ServerStore(connect(settings)), uuid4().hex
    folder = (settings.data_dir or _DEFAULT_DATA_DIR).expanduser().absolute() / "vectors"
    return EmbeddedStore(folder), f"{socket.gethostname()}:{folder}"


def _open_embedder(backends: Backends) -> Embedder:
    settings = backends.settings
    if settings.embedding_url:
        from indexer.embedding.remote import RemoteEmbedder

        return RemoteEmbedder(settings, settings.embedding_url, backends.db)
    from indexer.embedding.local import LocalEmbedder

    return LocalEmbedder(settings)
