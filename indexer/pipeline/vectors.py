"""The `vector` tasks. Vectors are kept in Postgres too, so a wiped store refills without the embedder."""

import asyncio
from contextlib import suppress

import numpy as np
from sqlalchemy import text

from indexer.catalog import Catalog
from indexer.embedding.embedder import Embedder, EmbedderError, RequestBroke, TextRefused, Vector
from indexer.pipeline.embedder_health import EmbedderHealth
from indexer.pipeline.points import Chunk, Points
from indexer.pipeline.queue import Batch, lock_notes
from indexer.store.interface import Values
from shared.db.engine import Database
from shared.errors import Unavailable

_FLOAT_BYTES = 4
_REFUSED = "The embedder refused a part of this note, so only keywords find that part."

_SAVE = text("""
    UPDATE note_chunks c SET model = :model, vector = made.vector
    FROM unnest(CAST(:ids AS bigint[]), CAST(:vectors AS bytea[])) AS made (id, vector) WHERE c.id = made.id
""")
_MARK_REFUSED = text("""
    UPDATE notes n SET error = :error FROM note_chunks c
    WHERE c.id = ANY(:ids) AND n.id = c.note_id AND n.edition = c.edition
""")
_UNMARK = text("""
    UPDATE notes n SET error = NULL WHERE id = ANY(:ids) AND error = :error AND NOT EXISTS (
        SELECT FROM note_chunks WHERE note_id = n.id AND edition = n.edition AND vector IS NULL
    )
""")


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

    async def add(self, batch: Batch) -> None:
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
        encoded: list[tuple[Chunk, Values]] = [
            (chunk, np.frombuffer(chunk.vector, "<f4").tolist()) for chunk in chunks if chunk.vector
        ]
        await self._points.add(batch, collection, encoded)

    async def _embeds_other_texts(self) -> bool:
        try:
            await self._embedder.passages(["test"], None)
        except EmbedderError:
            return False
        return True

    def _has_vector(self, chunk: Chunk, size: int | None) -> bool:
        """Of any size while the collection has none yet, so that a repeated batch is not paid for twice."""
        if chunk.model != self._catalog.model or chunk.vector is None:
            return False
        return size in (None, len(chunk.vector) // _FLOAT_BYTES)

    async def _embed(self, batch: Batch, chunks: list[Chunk]) -> None:
        vectors = await self._vectors_for([chunk.text for chunk in chunks], batch.owner or None)
        for chunk, vector in zip(chunks, vectors, strict=True):
            chunk.model = self._catalog.model
            chunk.vector = None if vector is None else vector.astype("<f4").tobytes()
        values = {"ids": [chunk.id for chunk in chunks], "vectors": [chunk.vector for chunk in chunks]}
        async with self._db.transaction() as conn:
            await lock_notes(conn, batch.note_ids)
            await conn.execute(_SAVE, values | {"model": self._catalog.model})
            if refused := [chunk.id for chunk in chunks if chunk.vector is None]:
                await conn.execute(_MARK_REFUSED, {"ids": refused, "error": _REFUSED})
            await conn.execute(_UNMARK, {"ids": batch.note_ids, "error": _REFUSED})
        await self._health.worked()

    async def _vectors_for(self, texts: list[str], user_id: str | None) -> list[Vector | None]:
        """None for a text that the endpoint refuses while it takes others."""
        try:
            return list(await self._embedder.passages(texts, user_id))
        except TextRefused:
            if len(texts) > 1:
                first, second = texts[: len(texts) // 2], texts[len(texts) // 2 :]
                return await self._vectors_for(first, user_id) + await self._vectors_for(second, user_id)
        # A wrong model name, or a passing fault, gets the same status as a wrong text.
        await self._embedder.passages(["test"], None)
        with suppress(TextRefused):
            return list(await self._embedder.passages(texts, user_id))
        return [None]
