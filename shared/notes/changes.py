"""Records which note revisions a turn created, and undoes a turn's changes to notes."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Label, Text, delete, func, select
from sqlalchemy.dialects.postgresql import ARRAY, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.note_tables import note_changes, note_revisions, notes, undone_changes
from shared.db.rows import Row, from_row
from shared.db.tables import turns
from shared.notes.paths import NoteLocation
from shared.notes.reading import REVISIONS, Revision, is_at
from shared.notes.writing import delete_note, lock_note, lock_owner, restore_revision


@dataclass(slots=True)
class Undone:
    restored: list[str] = field(default_factory=list)
    """The paths of the notes that are now as they were before the turn."""
    skipped: list[str] = field(default_factory=list)
    """Those of the notes that something else has changed since, and which stay as they are."""
    deleted: list[str] = field(default_factory=list)
    """Those of `restored` that did not exist before the turn, and so are now deleted."""


def changed_notes(turn_id: ColumnElement[Any]) -> Label[Any]:
    """Builds a SQL column listing the paths of the notes that a turn changed and that are not yet undone."""
    ids = (
        select(note_changes.c.note_id).where(note_changes.c.turn_id == turn_id).correlate_except(note_changes)
    )
    paths = select(notes.c.path).where(notes.c.id.in_(ids)).order_by(notes.c.path)
    return func.array(paths.scalar_subquery(), type_=ARRAY(Text)).label("changed_notes")


def changing_turn(turn_id: UUID) -> ColumnElement[UUID]:
    """Builds the id under which a turn's changes are recorded. A sub-agent's count as its parent's."""
    own = turns.alias().c
    return select(func.coalesce(own.parent_id, own.id)).where(own.id == turn_id).scalar_subquery()


async def record_change(conn: AsyncConnection, turn_id: UUID, place: NoteLocation) -> None:
    """Records that the turn created the note's current revision. Call it in the transaction that did so."""
    made = select(changing_turn(turn_id), notes.c.id, notes.c.revision).where(is_at(place))
    await conn.execute(insert(note_changes).from_select(["turn_id", "note_id", "revision"], made))
    note_id = select(notes.c.id).where(is_at(place)).scalar_subquery()
    await conn.execute(
        delete(undone_changes).where(
            undone_changes.c.chat_id == _chat_of(changing_turn(turn_id)), undone_changes.c.note_id == note_id
        )
    )


async def undo_changes(conn: AsyncConnection, user_id: str, turn_id: UUID) -> Undone:
    """Reverts each note that the turn changed, by adding a revision that uses no extra storage quota."""
    # A turn changes only its own user's notes, so this holds them all.
    await lock_owner(conn, user_id)
    of_turn, revision = note_changes.c.turn_id == turn_id, note_changes.c.revision
    changed = (
        select(*notes.c["id", "path", "revision"], func.count().label("changes"))
        .add_columns(func.min(revision).label("oldest"), func.max(revision).label("newest"))
        .join_from(note_changes, notes)
        .where(of_turn, notes.c.owner == user_id)
        .group_by(notes.c.id)
        .order_by(notes.c.id)
    )
    undone = Undone()
    for note in (await conn.execute(changed)).all():
        before = await _live_revision(conn, note.id, note.oldest - 1)
        if await _undo(conn, NoteLocation(user_id, note.path), note, before):
            await conn.execute(delete(note_changes).where(of_turn, note_changes.c.note_id == note.id))
            mark = insert(undone_changes).values(chat_id=_chat_of(turn_id), note_id=note.id)
            await conn.execute(mark.on_conflict_do_nothing())
            undone.restored.append(note.path)
            if not before:
                undone.deleted.append(note.path)
        else:
            undone.skipped.append(note.path)
    return Undone(sorted(undone.restored), sorted(undone.skipped), sorted(undone.deleted))


def _chat_of(turn_id: UUID | ColumnElement[UUID]) -> ColumnElement[int]:
    return select(turns.c.chat_id).where(turns.c.id == turn_id).scalar_subquery()


async def _undo(conn: AsyncConnection, place: NoteLocation, note: Row, before: Row | None) -> bool:
    """Restores one note to `before`, unless that would lose a change that is not the turn's."""
    left = await _live_revision(conn, note.id, note.newest)
    now = await _live_revision(conn, note.id, note.revision)
    was_interleaved = note.newest - note.oldest >= note.changes
    # Contents are compared and not numbers, so that turns can be undone one after another, newest first.
    if was_interleaved or _content(now) != _content(left):
        return False
    if before:
        await restore_revision(conn, await lock_note(conn, place), from_row(before, Revision))
    elif now:
        await delete_note(conn, await lock_note(conn, place), "user")
    return True


async def _live_revision(conn: AsyncConnection, note_id: int, number: int) -> Row | None:
    """Returns revision `number` of the note, or None if it does not exist or is a deletion."""
    query = REVISIONS.add_columns(note_revisions.c.given_tags)
    query = query.where(notes.c.id == note_id, note_revisions.c.revision == number, ~note_revisions.c.deleted)
    return (await conn.execute(query)).first()


def _content(revision: Row | None) -> tuple[str, list[str]] | None:
    return (revision.sha256, revision.given_tags) if revision else None
