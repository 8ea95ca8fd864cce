"""Runs the indexing tasks in concurrent loops called lanes, and the leader's background tasks."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, get_args

import structlog

from indexer.catalog import Catalog
from indexer.embedding.embedder import Embedder, EmbedderError
from indexer.pipeline.chats import ChatChunker
from indexer.pipeline.editions import serve_overdue
from indexer.pipeline.leader import PENDING, Leader
from indexer.pipeline.outdated import queue_outdated
from indexer.pipeline.points import Points
from indexer.pipeline.preparing import Preparer
from indexer.pipeline.queue import TaskBatch, TaskQueue, Work, wake_queues_with_work
from indexer.pipeline.vectors import EmbedderHealth, Vectors
from indexer.store.interface import VectorStore
from shared.backends import Backends
from shared.background import every, in_background
from shared.bus.wake import listen
from shared.errors import StartupError, Unavailable
from shared.notes.tasks import TaskKind

log = structlog.get_logger()

# Two of each, so that one slow file holds up nobody.
_FILE_LANES = 2
_CHAT_BATCH = 8
_POINT_BATCH = 64
_DROP_BATCH = 512
# During an import every note asks for a sweep.
_SWEEP_PAUSE = 0.05
_TOO_OLD_PAUSE = 30


class Pipeline:
    def __init__(
        self, backends: Backends, store: VectorStore, embedder: Embedder, catalog: Catalog, name: str
    ) -> None:
        settings, db = backends.settings, backends.db
        self._backends = backends
        self._store = store
        self._embedder = embedder
        self._catalog = catalog
        self._queues: dict[TaskKind, TaskQueue] = {
            kind: TaskQueue(db, kind, settings.background_lease_seconds) for kind in get_args(TaskKind)
        }
        self._readers = [Preparer(settings, db) for _ in range(_FILE_LANES)]
        self._chunkers = [Preparer(settings, db) for _ in range(_FILE_LANES)]
        self._chats = ChatChunker(settings, db)
        self._points = Points(db, store, catalog)
        self._leader = Leader(db, store, catalog, name, settings.background_lease_seconds)
        self._may_search = asyncio.Event()
        self._may_work = asyncio.Event()
        self._look_for_tasks = asyncio.Event()
        self._loaded = asyncio.Event()
        self._standing_by = False
        self._store_is_down = False
        self._health = EmbedderHealth(db)
        self._vectors = Vectors(db, embedder, self._health, catalog, self._points)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        PENDING.set_function(self._leader.backlog)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._resign)
            stack.push_async_callback(self._points.close)
            stack.push_async_callback(self._chats.close)
            for preparer in self._readers + self._chunkers:
                stack.push_async_callback(preparer.close)
            await self._leader.renew_leadership()
            await stack.enter_async_context(in_background(*self._loops()))
            yield

    async def check_store(self) -> None:
        if self._store_is_down or not self._may_search.is_set():
            raise Unavailable("The vector store")

    async def check_embedder(self) -> None:
        if not self._loaded.is_set():
            raise Unavailable("The embedder")
        self._health.check()

    async def wait_for_store(self) -> None:
        """Waits until the vector store is ready for searches. The caller sets the deadline."""
        await self._may_search.wait()

    async def wait_for_embedder(self) -> None:
        await self._loaded.wait()

    def wake(self) -> None:
        self._look_for_tasks.set()

    async def drop_now(self) -> None:
        await self.check_store()
        while await self._queues["drop"].step(_DROP_BATCH, self._points.drop):
            pass

    def _loops(self) -> list[Coroutine[Any, Any, None]]:
        return [
            listen(self._backends.settings.redis_url, "notes", lambda _: self._look_for_tasks.set()),
            every(1, self._sweep, self._look_for_tasks),
            every(
                min(2, self._backends.settings.background_lease_seconds / 3), self._leader.renew_leadership
            ),
            every(1, self._maintain_store, self._leader.elected),
            every(5, self._tidy),
            *(self._lane("read", 1, each.read) for each in self._readers),
            *(self._lane("chunk", 1, each.chunk) for each in self._chunkers),
            self._lane("chat", _CHAT_BATCH, self._chats.chunk),
            self._lane("keywords", _POINT_BATCH, self._points.add_keywords),
            self._lane("drop", _DROP_BATCH, self._points.drop),
            self._embed(),
        ]

    async def _lane(self, kind: TaskKind, limit: int, work: Work) -> None:
        async def work_and_look_again(batch: TaskBatch) -> None:
            await work(batch)
            self._look_for_tasks.set()

        await self._queues[kind].lane(limit, work_and_look_again, self._may_work)

    async def _embed(self) -> None:
        while not self._loaded.is_set():
            try:
                await self._load_embedder()
            except Unavailable:
                await asyncio.sleep(1)
        limit = max(32, self._embedder.batch)
        async with asyncio.TaskGroup() as lanes:
            for _ in range(self._embedder.lanes):
                lanes.create_task(self._lane("vector", limit, self._vectors.add))

    async def _load_embedder(self) -> None:
        try:
            await self._embedder.load()
        except EmbedderError as error:
            await self._health.back_off(error)
        else:
            await self._health.worked()
            self._loaded.set()

    async def _sweep(self) -> None:
        """Wakes each queue that has due tasks. Also runs on a timer, in case a wake-up was lost."""
        await wake_queues_with_work(self._backends.db, self._queues)
        await asyncio.sleep(_SWEEP_PAUSE)

    async def _maintain_store(self) -> None:
        try:
            if self._store_is_down or not self._may_work.is_set():
                await self._store.check_version()
            if self._leader.leads:
                await self._catalog.repair()
                self._may_search.set()
                await self._leader.refill(self._look_for_tasks.set)
                await serve_overdue(self._backends.db)
            elif self._backends.settings.qdrant_url:
                await self._catalog.current("keywords")
            else:
                self._stand_by()
                return
        except StartupError as error:
            self._store_is_down = True
            log.error("store_too_old", cause=str(error))
            await asyncio.sleep(_TOO_OLD_PAUSE)
            return
        except Unavailable:
            self._store_is_down = True
            raise
        self._store_is_down = self._standing_by = False
        self._may_search.set()
        self._may_work.set()

    async def _tidy(self) -> None:
        await self._may_work.wait()
        if self._leader.leads:
            await self._leader.tidy(self._look_for_tasks.set)
            await queue_outdated(self._backends.db)
        if self._loaded.is_set():
            await self._health.forget_failure_if_idle()

    def _stand_by(self) -> None:
        """Pauses search and indexing while another indexer leads, as two embedded stores would conflict."""
        if not self._standing_by:
            log.warning(
                "standing_by", cause="Another indexer leads. To run several, set ANABRANCH_QDRANT_URL."
            )
        self._standing_by = True
        self._may_search.clear()
        self._may_work.clear()

    async def _resign(self) -> None:
        # The lease runs out by itself otherwise.
        with suppress(Unavailable):
            await self._leader.resign()
