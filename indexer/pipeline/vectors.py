"""Embeds chunks. Their vectors are kept in Postgres too, so a wiped store refills without the embedder."""

import asyncio
import time
from contextlib import suppress

import numpy as np
import structlog
from sqlalchemy import bindparam, exists, select, update

from indexer.catalog import Catalog
from indexer.embedding.embedder import Embedder, EmbedderError, RequestBroke, TextRefused, Vector
from indexer.pipeline.editions import IN_NEWEST_EDITION
from indexer.pipeline.points import Points, StoredChunk
from indexer.pipeline.queue import TaskBatch, lock_notes
from indexer.store.interface import Values
from shared.background import wait_until_set
from shared.db.engine import Database
from shared.db.note_tables import note_chunks, note_collections, note_tasks, notes
from shared.errors import Unavailable

log = structlog.get_logger()

_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_FLOAT_BYTES = 4
_REFUSED = "The embedder refused a part of this note, so only keywords find that part."


class EmbedderHealth:
    """Tracks whether the embedder works, for `/readyz`, `GET /v1/index` and backoff after failures."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._next_pause = 0.0
        self._paused_until = 0.0
        self._works = asyncio.Event()
        self._failed = False

    def check(self) -> None:
        if self._failed:
            raise Unavailable("The embedder")

    async def worked(self) -> None:
        self._next_pause = self._paused_until = 0
        self._works.set()
        await self._report(None)

    async def back_off(self, error: EmbedderError) -> None:
        """Waits until the next try is due, or until another lane has found that the embedder works."""
        # The lanes share one pause. If each failure doubled it, four lanes would reach the longest at once.
        if (now := time.monotonic()) >= self._paused_until:
            self._paused_until = now + self._next_pause
            self._next_pause = min(2 * self._next_pause + _SHORTEST_PAUSE, _LONGEST_PAUSE)
        self._works.clear()
        if not self._failed:
            log.warning("embedder_failed", cause=str(error))
        await self._report(str(error))
        await wait_until_set(self._works, self._paused_until - time.monotonic())

    async def forget_failure_if_idle(self) -> None:
        """Clears a reported failure if no embedding task remains, since no later success would clear it."""
        if self._failed:
            async with self._db.connection() as conn:
                has_work = await conn.scalar(select(exists().where(note_tasks.c.kind == "vector")))
            if not has_work:
                await self.worked()

    async def _report(self, error: str | None) -> None:
        self._failed = error is not None
        is_news = (note_collections.c.kind == "vector") & note_collections.c.error.is_distinct_from(error)
        async with self._db.connection() as conn:
            await conn.execute(update(note_collections).where(is_news).values(error=error))


class Vectors:
    def __init__(
        self, db: Database, embedder: Embedder, health: EmbedderHealth, catalog: Catalog, points: Points
    ) -> None:
        self._db = db
        self._embedder = embedder
        self._health = health
        self._catalog = catalog
        self._points = points
        self._resizing = asyncio.Lock()

    async def add(self, batch: TaskBatch) -> None:
        collection = await self._catalog.current("vector")
        if collection.model != self._catalog.model:
            # In a rolling change of the model, the leader's is the one that counts.
            raise Unavailable("The collection of this indexer's model")
        chunks = await self._points.chunks_of(batch)
        lacking = [chunk for chunk in chunks if not self._has_vector(chunk, collection.size)]
        try:
            for start in range(0, len(lacking), self._embedder.batch):
                await self._embed(batch, lacking[start : start + self._embedder.batch])
        except EmbedderError as error:
            if isinstance(error, RequestBroke) and await self._embeds_other_texts():
                raise
            await self._health.back_off(error)
            raise Unavailable("The embedder") from error
        freshest = lacking if collection.size else chunks
        if sizes := [len(chunk.vector) // _FLOAT_BYTES for chunk in freshest if chunk.vector]:
            async with self._resizing:
                collection = await self._catalog.sized(await self._catalog.current("vector"), sizes[-1])
        if not all(self._has_vector(chunk, collection.size) or chunk.vector is None for chunk in chunks):
            raise Unavailable("The collection of this indexer's model")
        encoded: list[tuple[StoredChunk, Values]] = [
            (chunk, np.frombuffer(chunk.vector, "<f4").tolist()) for chunk in chunks if chunk.vector
        ]
        await self._points.add(batch, collection, encoded)

    async def _embeds_other_texts(self) -> bool:
        try:
            await self._embedder.passages(["test"], None)
        except EmbedderError:
            return False
        return True

    def _has_vector(self, chunk: StoredChunk, size: int | None) -> bool:
        """Returns whether the chunk has a vector from the current model, of `size` dimensions if given."""
        if chunk.model != self._catalog.model or chunk.vector is None:
            return False
        return size in (None, len(chunk.vector) // _FLOAT_BYTES)

    async def _embed(self, batch: TaskBatch, chunks: list[StoredChunk]) -> None:
        vectors = await self._vectors_for([chunk.text for chunk in chunks], batch.owner or None)
        for chunk, vector in zip(chunks, vectors, strict=True):
            chunk.model = self._catalog.model
            chunk.vector = None if vector is None else vector.astype("<f4").tobytes()
        save = update(note_chunks).where(note_chunks.c.id == bindparam("chunk_id"))
        rows = [{"chunk_id": each.id, "model": each.model, "vector": each.vector} for each in chunks]
        lacks_vector = exists().where(IN_NEWEST_EDITION, note_chunks.c.vector.is_(None))
        these_notes = update(notes).where(notes.c.id.in_(batch.note_ids))
        async with self._db.transaction() as conn:
            await lock_notes(conn, batch.note_ids)
            await conn.execute(save, rows)
            if refused := [chunk.id for chunk in chunks if chunk.vector is None]:
                was_refused = lacks_vector.where(note_chunks.c.id.in_(refused))
                await conn.execute(these_notes.where(was_refused).values(error=_REFUSED))
            await conn.execute(these_notes.where(notes.c.error == _REFUSED, ~lacks_vector).values(error=None))
        await self._health.worked()

    async def _vectors_for(self, texts: list[str], user_id: str | None) -> list[Vector | None]:
        """Embeds the texts, bisecting a rejected batch. Returns None for each text that is rejected alone."""
        try:
            return list(await self._embedder.passages(texts, user_id))
        except TextRefused:
            if len(texts) > 1:
                first, second = texts[: len(texts) // 2], texts[len(texts) // 2 :]
                return await self._vectors_for(first, user_id) + await self._vectors_for(second, user_id)
        # A wrong model name or a transient error gets the same status as a bad text, so test for those.
        await self._embedder.passages(["test"], None)
        with suppress(TextRefused):
            return list(await self._embedder.passages(texts, user_id))
        return [None]
