"""Writes chunks to the vector store as points, and drops the points of deleted chunks."""

from dataclasses import dataclass

from sqlalchemy import ARRAY, BigInteger, Insert, Text, exists, func, literal, null, select, union_all

from indexer.catalog import Catalog, Collection
from indexer.keywords import passage_keywords, searchable
from indexer.pipeline.announcing import announce_settled
from indexer.pipeline.editions import serve_if_ready
from indexer.pipeline.queue import TaskBatch
from indexer.reader import import_caps
from indexer.store.interface import Point, Values, VectorStore, labels
from shared.db.engine import Database
from shared.db.note_tables import note_chunks, note_revisions, notes
from shared.db.rows import from_row
from shared.notes.access import audiences_of_note, chats_audience
from shared.notes.tasks import set_tasks
from shared.process import Child


@dataclass(slots=True)
class StoredChunk:
    id: int
    # Null for a chunk of a chat, which has no path, readers or tags either.
    note_id: int | None
    text: str
    model: str | None
    vector: bytes | None
    path: str
    readers: list[str]
    tag_keys: list[str]

    def audiences(self, owner: str) -> list[str]:
        return audiences_of_note(owner, self.readers) if self.note_id else [chats_audience(owner)]


class Points:
    def __init__(self, db: Database, store: VectorStore, catalog: Catalog) -> None:
        self._db = db
        self._store = store
        self._catalog = catalog
        self._encoder = Child(import_caps(seconds=60))

    async def add_keywords(self, batch: TaskBatch) -> None:
        collection = await self._catalog.current("keywords")
        chunks = await self.chunks_of(batch)
        texts = [searchable(chunk.path, chunk.tag_keys, chunk.text) for chunk in chunks]
        keywords = await self._encoder.call(passage_keywords, texts)
        await self.add(batch, collection, list(zip(chunks, keywords, strict=True)))

    async def chunks_of(self, batch: TaskBatch) -> list[StoredChunk]:
        chunks = (
            select(note_chunks, notes.c.path, notes.c.readers, note_revisions.c.tag_keys)
            .select_from(note_chunks.join(notes).join(note_revisions))
            .where(note_chunks.c.id.in_(batch.ids), note_revisions.c.revision == note_chunks.c.revision)
        )
        none = literal([], ARRAY(Text))
        of_chats = select(note_chunks, literal(""), none, none).where(note_chunks.c.id.in_(batch.ids))
        both = union_all(chunks, of_chats.where(note_chunks.c.note_id.is_(None))).order_by("id")
        async with self._db.connection() as conn:
            return [from_row(row, StoredChunk) for row in await conn.execute(both)]

    async def add(
        self, batch: TaskBatch, collection: Collection, encoded: list[tuple[StoredChunk, Values]]
    ) -> None:
        points = [
            Point(
                chunk.id,
                values,
                labels(chunk.audiences(batch.owner)),
                labels(chunk.tag_keys),
            )
            for chunk, values in encoded
        ]
        if points:
            await self._store.upsert(collection.name, points)
        async with self._db.transaction(seconds=120) as conn:
            is_finished = await batch.finish(conn)
            # A chunk that was deleted meanwhile may have been dropped before its point was written.
            await conn.execute(drop_orphans(batch.ids))
            await serve_if_ready(conn, batch.note_ids)
            if is_finished:
                await announce_settled(conn, batch.note_ids)

    async def drop(self, batch: TaskBatch) -> None:
        for collection in (await self._catalog.refresh()).values():
            if collection.is_created:
                await self._store.delete(collection.name, batch.ids)
        async with self._db.transaction() as conn:
            await batch.finish(conn)

    async def close(self) -> None:
        await self._encoder.close()


def drop_orphans(ids: list[int]) -> Insert:
    """Builds the statement that queues a `drop` task for each of these point ids whose chunk is gone."""
    point = func.unnest(literal(ids, ARRAY(BigInteger))).column_valued("point")
    has_chunk = exists().where(note_chunks.c.id == point)
    return set_tasks(select(literal("drop"), point, null(), literal("")).where(~has_chunk))
