"""Compares a collection with the chunks in Postgres, and sets tasks for what is missing or left over."""

from collections.abc import Callable

from sqlalchemy import text

from indexer.catalog import Collection
from indexer.pipeline.points import DROP_STRAYS
from indexer.pipeline.queue import GAVE_UP, lock_notes
from indexer.store.interface import VectorStore
from shared.db.engine import Database

_PAGE = 2000

_CHUNKS = text("""
    SELECT c.id, note_id,
        (model = :model AND vector IS NULL) OR (NOT :is_new AND starts_with(error, :gave_up)) AS refused
    FROM note_chunks c JOIN notes n ON n.id = note_id WHERE c.id > :after ORDER BY c.id LIMIT :limit
""")
# Whoever is at such a task may be writing to the collection before this one, so it must be done again.
_REFILL = text("""
    INSERT INTO note_tasks (kind, subject_id, note_id, owner)
    SELECT :kind, c.id, n.id, n.owner FROM note_chunks c JOIN notes n ON n.id = c.note_id
    WHERE c.id = ANY(:ids)
    ON CONFLICT (kind, subject_id) DO UPDATE SET claim = NULL, due_at = now()
        WHERE :is_new AND note_tasks.claim IS NOT NULL
""")
_DONE = text("""
    UPDATE note_collections SET audited_at = now() WHERE name = :name AND (:is_new OR audited_at IS NOT NULL)
""")


async def audit(
    db: Database, store: VectorStore, collection: Collection, on_tasks: Callable[[], None], *, is_new: bool
) -> None:
    after: int | None = 0
    while after is not None:
        after = await _audit_page(db, store, collection, after, is_new)
        on_tasks()
    async with db.connection() as conn:
        await conn.execute(_DONE, {"name": collection.name, "is_new": is_new})


async def _audit_page(
    db: Database, store: VectorStore, collection: Collection, after: int, is_new: bool
) -> int | None:
    async with db.connection() as conn:
        values = {"model": collection.model, "after": after, "limit": _PAGE}
        values |= {"is_new": is_new, "gave_up": GAVE_UP}
        chunks = {row.id: row for row in (await conn.execute(_CHUNKS, values)).all()}
    points = set(await store.ids(collection.name, after, _PAGE)) if collection.is_made else set()
    # Beyond the end of a full page, its side is not known yet.
    end = min((max(page) for page in (chunks, points) if len(page) == _PAGE), default=None)
    missing = [
        row
        for row in chunks.values()
        if row.id not in points and not row.refused and row.id <= (end or row.id)
    ]
    strays = [point for point in points - chunks.keys() if point <= (end or point)]
    async with db.transaction(seconds=60) as conn:
        if missing:
            await lock_notes(conn, list({row.note_id for row in missing}))
            ids = [row.id for row in missing]
            await conn.execute(_REFILL, {"kind": collection.kind, "ids": ids, "is_new": is_new})
        if strays:
            await conn.execute(DROP_STRAYS, {"ids": strays})
    return end
