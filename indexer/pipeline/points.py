"""The `keywords` and `drop` tasks, and what `vector` tasks share with them."""

from dataclasses import dataclass

from sqlalchemy import text

from indexer.catalog import Catalog, Collection
from indexer.child import Child
from indexer.keywords import passage_keywords, searchable
from indexer.pipeline.editions import serve_if_ready
from indexer.pipeline.queue import Batch
from indexer.store.interface import Point, Values, VectorStore, label
from shared.db.engine import Database
from shared.db.rows import from_row
from shared.notes.tasks import AGAIN_IF_THERE

_CHUNKS = text("""
    SELECT c.id, c.note_id, c.text, c.model, c.vector, n.path, r.tag_keys
    FROM note_chunks c JOIN notes n ON n.id = c.note_id
    JOIN note_revisions r ON (r.note_id, r.revision) = (c.note_id, c.revision)
    WHERE c.id = ANY(:ids)
""")
DROP_STRAYS = text(f"""
    INSERT INTO note_tasks (kind, subject_id, owner)
    SELECT 'drop', point, '' FROM unnest(CAST(:ids AS bigint[])) AS point
    WHERE NOT EXISTS (SELECT FROM note_chunks WHERE id = point) {AGAIN_IF_THERE}
""")


@dataclass(slots=True)
class Chunk:
    id: int
    note_id: int
    text: str
    model: str | None
    vector: bytes | None
    path: str
    tag_keys: list[str]


class Points:
    def __init__(self, db: Database, store: VectorStore, catalog: Catalog) -> None:
        self._db = db
        self._store = store
        self._catalog = catalog
        self._encoder = Child()

    async def add_keywords(self, batch: Batch) -> None:
        collection = await self._catalog.current("keywords")
        chunks = await self.chunks_of(batch)
        texts = [searchable(chunk.path, chunk.tag_keys, chunk.text) for chunk in chunks]
        keywords = await self._encoder.call(passage_keywords, texts, seconds=60)
        await self.add(batch, collection, list(zip(chunks, keywords, strict=True)))

    async def chunks_of(self, batch: Batch) -> list[Chunk]:
        async with self._db.connection() as conn:
            return [from_row(row, Chunk) for row in (await conn.execute(_CHUNKS, {"ids": batch.ids})).all()]

    async def add(self, batch: Batch, collection: Collection, encoded: list[tuple[Chunk, Values]]) -> None:
        tenant = label(batch.owner)
        points = [
            Point(chunk.id, values, tenant, list(map(label, chunk.tag_keys))) for chunk, values in encoded
        ]
        if points:
            await self._store.upsert(collection.name, points)
        async with self._db.transaction(seconds=120) as conn:
            await batch.finish(conn)
            # A chunk that was deleted meanwhile may have been dropped before its point was written.
            await conn.execute(DROP_STRAYS, {"ids": batch.ids})
            await serve_if_ready(conn, batch.note_ids)

    async def drop(self, batch: Batch) -> None:
        for collection in (await self._catalog.refresh()).values():
            if collection.is_made:
                await self._store.delete(collection.name, batch.ids)
        async with self._db.transaction() as conn:
            await batch.finish(conn)

    async def close(self) -> None:
        await self._encoder.close()
