"""The indexer service: indexes notes in the background, and serves searches to gateways and workers."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from uuid import uuid4

import msgspec
from fastapi import Request, Response

from indexer.catalog import Catalog
from indexer.embedding.choice import open_embedder
from indexer.embedding.embedder import model_identity
from indexer.keywords import language_identifier
from indexer.pipeline.pipeline import Pipeline
from indexer.reader import AttachmentReaders
from indexer.search.by_meaning import SearchByMeaning
from indexer.search.chats import ChatSearcher
from indexer.search.searcher import Rerank, Searcher
from indexer.store.embedded import EmbeddedStore
from indexer.store.interface import VectorStore
from shared.backends import open_backends
from shared.background import every, in_background
from shared.db.engine import Database
from shared.errors import Invalid, StartupError, Unavailable
from shared.notes.search import Search
from shared.service import Service
from shared.service.app import require_token
from shared.settings import Settings

# The vector store can be rebuilt from Postgres, so a cache folder is good enough.
_DEFAULT_DATA_DIR = Path("~/.cache/anabranch")
_SEARCH_SECONDS = 12


class Indexer(Service):
    _pipeline: Pipeline
    _searcher: Searcher
    _chat_searcher: ChatSearcher

    def __init__(self, settings: Settings) -> None:
        if settings.internal_token is None:
            raise StartupError(
                "ANABRANCH_INTERNAL_TOKEN is not set. Give all three services the same random secret."
            )
        super().__init__(settings, title="indexer", lifespan=Indexer._lifespan)
        self._token = settings.internal_token
        self.add_api_route("/internal/ready", self._serving, status_code=204)
        self.add_api_route("/internal/search", self._search, methods=["POST"])
        self.add_api_route("/internal/search-chats", self._search_chats, methods=["POST"])
        self._attachments = AttachmentReaders(settings)
        self.add_api_route("/internal/read/{name}", self._read, methods=["POST"])
        self.add_api_route("/internal/drop", self._drop, methods=["POST"], status_code=204)

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            store, name = _open_store(self.settings)
            stack.push_async_callback(store.close)
            stack.push_async_callback(self._attachments.close)
            # An unavailable store may come up later. The pipeline checks its version then.
            with suppress(Unavailable):
                await store.check_version()
            backends = await stack.enter_async_context(open_backends(self.settings))
            embedder = open_embedder(self.settings, backends.db)
            stack.push_async_callback(embedder.close)
            catalog = Catalog(backends.db, store, model_identity(self.settings))
            by_meaning = SearchByMeaning(backends, store, embedder, catalog)
            stack.push_async_callback(by_meaning.close)
            rerank = await self._start_reranker(stack, backends.db)
            self._searcher = Searcher(backends.db, store, catalog, by_meaning, rerank)
            self._pipeline = Pipeline(backends, store, embedder, catalog, name)
            self._chat_searcher = ChatSearcher(backends.db, self._searcher, self._pipeline.wake)
            await stack.enter_async_context(self._pipeline.running())
            await stack.enter_async_context(
                in_background(every(1, by_meaning.follow_catalog), self._warm_up())
            )
            self.needs = {"postgres": backends.check_postgres, "vector_store": self._pipeline.check_store}
            self.uses |= {"redis": backends.check_redis, "embedder": self._pipeline.check_embedder}
            yield

    async def _warm_up(self) -> None:
        """Preloads the language detector for the first search, after the embedder has finished loading."""
        await self._pipeline.wait_for_embedder()
        await asyncio.to_thread(language_identifier)

    async def _start_reranker(self, stack: AsyncExitStack, db: Database) -> Rerank | None:
        if not self.settings.rerank_model:
            return None
        from indexer.search.reranker import PaidReranks, Reranker

        reranker = Reranker(self.settings, self.settings.rerank_model)
        stack.push_async_callback(reranker.close)
        await stack.enter_async_context(in_background(every(60, reranker.load)))
        self.uses["reranker"] = reranker.check
        return PaidReranks(db, self.settings, reranker).rerank

    async def _serving(self, request: Request) -> None:
        self._authenticate(request)
        await self._pipeline.check_store()

    async def _search(self, request: Request) -> Response:
        return await self._answer_search(request, self._searcher.search)

    async def _search_chats(self, request: Request) -> Response:
        return await self._answer_search(request, self._chat_searcher.search)

    async def _answer_search(self, request: Request, find: Callable[[Search], Awaitable[object]]) -> Response:
        self._authenticate(request)
        try:
            search = msgspec.json.decode(await request.body(), type=Search)
        except msgspec.DecodeError as error:
            raise Invalid("invalid_request", str(error)) from None
        try:
            async with asyncio.timeout(_SEARCH_SECONDS):
                await self._pipeline.wait_for_store()
                found = await find(search)
        except TimeoutError:
            raise Unavailable("The vector store") from None
        return Response(msgspec.json.encode(found), media_type="application/json")

    async def _read(self, request: Request, name: str) -> Response:
        """Responds with the text extracted from an attachment, or with an error code and message."""
        self._authenticate(request)
        try:
            reply = msgspec.json.encode((await self._attachments.read(name, request.stream()), None))
        except Invalid as error:
            reply = msgspec.json.encode((None, (error.code, error.message)))
        return Response(reply, media_type="application/json")

    async def _drop(self, request: Request) -> None:
        self._authenticate(request)
        await self._pipeline.drop_now()

    def _authenticate(self, request: Request) -> None:
        require_token(request, self._token, "ANABRANCH_INTERNAL_TOKEN")


def create_app(settings: Settings) -> Service:
    return Indexer(settings)


def _open_store(settings: Settings) -> tuple[VectorStore, str]:
    """Opens the vector store. Also returns this indexer's name for the leader lease.

    With an embedded store the name is stable, so a restarted indexer regains its lease at once.
    """
    if settings.qdrant_url:
        # The import is on demand, since it takes a second and tens of megabytes.
        from indexer.store.server import ServerStore, connect

        return ServerStore(connect(settings)), uuid4().hex
    folder = (settings.data_dir or _DEFAULT_DATA_DIR).expanduser().absolute() / "vectors"
    return EmbeddedStore(folder), f"{socket.gethostname()}:{folder}"
