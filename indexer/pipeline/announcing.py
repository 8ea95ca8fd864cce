"""Emits `note.indexed` and `note.failed`, and `note.changed` to the admins of a shared note."""

from sqlalchemy import case, exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.note_tables import note_revisions, note_tasks, notes
from shared.notes.reading import NOT_DELETED, WITH_CURRENT_REVISION
from shared.outbox import event_for_admins

_EMIT = (
    select(
        func.emit_event_v1(
            case((notes.c.error.is_(None), "note.indexed"), else_="note.failed"),
            notes.c.owner,
            func.jsonb_build_object("path", notes.c.path, "revision_id", note_revisions.c.id),
        )
    )
    .select_from(WITH_CURRENT_REVISION)
    .where(NOT_DELETED, ~exists().where(note_tasks.c.note_id == notes.c.id))
)


async def announce_settled(conn: AsyncConnection, note_ids: list[int]) -> None:
    """Emits an event for each of these notes that has no task left. Call it last when finishing a batch."""
    await conn.execute(_EMIT.where(notes.c.id.in_(note_ids)))
    # No user owns a shared note, so those events reach no feed.
    owners = select(notes.c.owner).where(notes.c.id.in_(note_ids))
    await conn.execute(event_for_admins("note.changed", owners))
