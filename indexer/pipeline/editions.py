"""Stores a note's new chunks beside the old, and has search change over once they are in the store."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import Database
from shared.notes.tasks import discard_outdated_chunks

_REUSABLE = text("""
    SELECT c.text, c.model, c.vector FROM note_chunks c JOIN notes n ON n.id = c.note_id
    WHERE n.id = :id AND NOT n.rebuild AND c.vector IS NOT NULL ORDER BY c.edition
""")
# With nothing to serve meanwhile, keywords serve at once. Chunks of the same revision can serve for ever.
_ADD = text("""
    WITH note AS (
        UPDATE notes n SET edition = edition + 1, rebuild = false, error = NULL, serve_by = CASE
            WHEN served_chunks = 0 THEN now()
            WHEN revision > (
                SELECT revision FROM note_chunks
                WHERE note_id = n.id AND edition = n.served_edition AND position = 0
            ) THEN coalesce(serve_by, now() + make_interval(secs => :stale_seconds))
        END
        WHERE id = :id RETURNING id, owner, edition, revision
    ), added AS (
        INSERT INTO note_chunks (note_id, edition, revision, position, text, model, vector)
        SELECT note.id, edition, revision, number - 1, text, model, vector
        FROM note, unnest(CAST(:texts AS text[]), CAST(:models AS text[]), CAST(:vectors AS bytea[]))
            WITH ORDINALITY AS chunk (text, model, vector, number)
        RETURNING id
    )
    INSERT INTO note_tasks (kind, subject_id, note_id, owner)
    SELECT kind, added.id, note.id, note.owner FROM note, added, unnest(ARRAY['keywords', 'vector']) AS kind
""")
_READY = """
    served_edition <> edition
    AND NOT EXISTS (SELECT FROM note_tasks WHERE note_id = n.id AND kind = 'keywords')
    AND (serve_by <= now() OR NOT EXISTS (SELECT FROM note_tasks WHERE note_id = n.id AND kind = 'vector'))
"""
_SERVE = text(f"""
    UPDATE notes n SET served_edition = edition, serve_by = NULL,
        served_chunks = (SELECT count(*) FROM note_chunks WHERE note_id = n.id AND edition = n.edition)
    WHERE id = ANY(:ids) AND {_READY} RETURNING id, edition
""")
_LOCK_OVERDUE = text(f"""
    SELECT id FROM notes n WHERE serve_by <= now() AND {_READY} LIMIT 200 FOR NO KEY UPDATE SKIP LOCKED
""")


async def add_edition(
    conn: AsyncConnection, note_id: int, chunks: list[str], stale_seconds: float, *, is_first: bool
) -> None:
    """The caller holds the note's lock. A chunk whose text is unchanged keeps its vector."""
    earlier = [] if is_first else (await conn.execute(_REUSABLE, {"id": note_id})).all()
    known = {row.text: (row.model, row.vector) for row in earlier}
    reused = [known.get(chunk, (None, None)) for chunk in chunks]
    values = {
        "id": note_id,
        "stale_seconds": stale_seconds,
        "texts": chunks,
        "models": [model for model, _ in reused],
        "vectors": [vector for _, vector in reused],
    }
    await conn.execute(_ADD, values)
    if not is_first:
        await discard_outdated_chunks(conn, [note_id])
    if not chunks:
        await serve_if_ready(conn, [note_id])


async def serve_if_ready(conn: AsyncConnection, note_ids: list[int]) -> None:
    """The caller holds the notes' locks."""
    if replaced := [
        row.id for row in (await conn.execute(_SERVE, {"ids": note_ids})).all() if row.edition > 1
    ]:
        await discard_outdated_chunks(conn, replaced)


async def serve_overdue(db: Database) -> None:
    async with db.transaction(seconds=120) as conn:
        if note_ids := list(await conn.scalars(_LOCK_OVERDUE)):
            await serve_if_ready(conn, note_ids)
