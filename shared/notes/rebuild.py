"""Has notes read, cut and embedded anew. Their present chunks serve until the new ones are in."""

from sqlalchemy import text

from shared.backends import Backends
from shared.notes.tasks import reindex, wake_indexer

_LOCK_BATCH = text("""
    SELECT id FROM notes
    WHERE (CAST(:owners AS text[]) IS NULL OR owner = ANY(:owners)) AND deleted_at IS NULL AND id > :after
    ORDER BY id LIMIT 1000 FOR NO KEY UPDATE
""")


async def rebuild_index(backends: Backends, owners: list[str] | None) -> None:
    """With no owners, everyone's."""
    after = 0
    while True:
        async with backends.db.transaction() as conn:
            note_ids = list(await conn.scalars(_LOCK_BATCH, {"owners": owners, "after": after}))
            if not note_ids:
                break
            await reindex(conn, note_ids, rebuild=True)
        after = note_ids[-1]
    await wake_indexer(backends)
