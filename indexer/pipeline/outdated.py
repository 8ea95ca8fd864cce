"""Indexes again, after an upgrade, the notes that a migration has marked as outdated."""

from sqlalchemy import exists, func, select, update

from shared.db.engine import Database
from shared.db.note_tables import note_tasks, notes
from shared.notes.reading import NOT_DELETED
from shared.notes.tasks import reindex

_BATCH = 200
_IS_IDLE = ~exists().where(note_tasks.c.due_at <= func.now())
_OUTDATED = select(notes.c.id).where(notes.c.outdated).order_by(notes.c.id).limit(_BATCH)


async def queue_outdated(db: Database) -> None:
    """Queues one batch, and only while no other task is due, so that new uploads do not wait behind all."""
    async with db.connection() as conn:
        if not (await conn.scalar(_OUTDATED) and await conn.scalar(select(_IS_IDLE))):
            return
    async with db.transaction() as conn:
        batch = notes.c.id.in_(
            list(await conn.scalars(_OUTDATED.with_for_update(key_share=True, skip_locked=True)))
        )
        await conn.execute(update(notes).where(batch).values(outdated=False))
        await reindex(conn, list(await conn.scalars(select(notes.c.id).where(batch, NOT_DELETED))))
