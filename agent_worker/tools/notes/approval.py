"""Decides whether a turn may overwrite or delete a note without asking its user."""

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.tools.tool import NeedsApproval, ToolContext
from shared.db.note_tables import note_changes, note_revisions, notes
from shared.notes.changes import changing_turn
from shared.notes.paths import NoteLocation

# Each note that a turn has changed, with the first revision that the turn made of it.
_FIRST_CHANGES = select(note_changes.c.note_id, func.min(note_changes.c.revision).label("revision")).group_by(
    note_changes.c.note_id
)


async def check_overwrite(conn: AsyncConnection, context: ToolContext, place: NoteLocation) -> None:
    """Raises `NeedsApproval` unless the turn created the note, or it is among the first that it changes.

    Notes are counted, and not changes, so that no earlier change such as an append frees one more note.
    """
    if context.is_allowed:
        return
    first = _FIRST_CHANGES.where(note_changes.c.turn_id == changing_turn(context.turn_id)).subquery()
    made, before = note_revisions.alias(), note_revisions.alias()
    changed = (
        select(notes.c.path, func.coalesce(~before.c.deleted, False))
        .join_from(first, notes, notes.c.id == first.c.note_id)
        .join(made, (made.c.note_id == first.c.note_id) & (made.c.revision == first.c.revision))
        .outerjoin(
            before, (before.c.note_id == first.c.note_id) & (before.c.revision == first.c.revision - 1)
        )
        .order_by(made.c.created_at, notes.c.id)
    )
    # For each note, whether it was there before the turn. One that the turn has not changed yet comes last.
    existed = dict((await conn.execute(changed)).all())
    if not existed.setdefault(place.path, True):
        return
    in_order = [path for path, did_exist in existed.items() if did_exist]
    if in_order.index(place.path) >= context.backends.settings.unasked_note_changes:
        raise NeedsApproval
