"""Stores an imported note by replaying its revisions, one in each transaction."""

from anyio import to_thread
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.portability.importing.source import ImportFile
from agent_worker.portability.job import Job
from agent_worker.portability.layout import NoteRecord, RevisionRecord
from shared.db.note_tables import note_revisions, notes
from shared.db.rows import from_row
from shared.errors import Conflict, Invalid
from shared.notes.content import Unpacked, unpack
from shared.notes.links import usable_title, usable_url
from shared.notes.paths import NoteLocation, locate_for_read
from shared.notes.reading import REVISIONS, Revision, is_at
from shared.notes.writing import (
    Properties,
    delete_note,
    lock_note,
    put_note,
    restore_revision,
    set_properties,
)


async def store_note(job: Job, source: ImportFile, note: NoteRecord, position: int) -> None:
    """Adds the revisions of a note that are not stored yet. Raises `Conflict` if the histories differ."""
    place = locate_for_read(job.user_id, note.path)
    if place.owner != job.user_id:
        raise Invalid("invalid_path", "It is in a folder that is not yours alone.")
    properties = Properties(given_url=usable_url(note.given_url), given_title=usable_title(note.given_title))
    async with job.db.connection() as conn:
        here = list(await conn.execute(REVISIONS.where(is_at(place)).order_by(note_revisions.c.revision)))
    if any(row.created_at != given.created_at for row, given in zip(here, note.revisions, strict=False)):
        raise Conflict("note_exists", "Another note has its path. Purge that one to import this one.")
    if len(here) >= len(note.revisions):
        raise Conflict("note_exists", "It is here already.")

    # By its file and tags, the first revision with each content. Restoring that takes no room.
    first_with: dict[tuple[str | None, ...], int] = {}
    for number, revision in enumerate(note.revisions, 1):
        first = first_with.setdefault((revision.file, *revision.given_tags), number)
        if number <= len(here):
            continue
        is_new = revision.file is not None and first == number
        unpacked = await to_thread.run_sync(_read, job, source, place, revision) if is_new else None
        async with job.transaction() as conn:
            locked = await lock_note(conn, place)
            if unpacked:
                content, files = unpacked
                quota, tags = job.settings.user_note_bytes, revision.given_tags
                await put_note(conn, locked, content, revision.author, quota, tags=tags, files=files)
            elif revision.file:
                restored = REVISIONS.where(is_at(place), note_revisions.c.revision == first)
                await restore_revision(conn, locked, from_row((await conn.execute(restored)).one(), Revision))
            else:
                await delete_note(conn, locked, revision.author)
            if number == 1:
                await set_properties(conn, place, properties)
            await _backdate(conn, place, number, revision)
            if number == len(note.revisions):
                job.progress.counts.notes += 1
                job.progress.position = position


def _read(job: Job, source: ImportFile, place: NoteLocation, revision: RevisionRecord) -> Unpacked:
    file = source.read(revision.file or "", job.settings.max_note_bytes, "ANABRANCH_MAX_NOTE_BYTES")
    return unpack(place.path, file, job.settings.max_note_text_bytes)


async def _backdate(
    conn: AsyncConnection, place: NoteLocation, number: int, revision: RevisionRecord
) -> None:
    """Sets the time and the author of the revision just written to those in the import file."""
    time = revision.created_at
    note = update(notes).where(is_at(place), notes.c.revision == number)
    note = note.values(updated_at=time, deleted_at=None if revision.file else time)
    if (note_id := await conn.scalar(note.returning(notes.c.id))) is None:
        raise Conflict("note_changed", "It was changed during the import, or repeats a revision.")
    made = update(note_revisions).filter_by(note_id=note_id, revision=number)
    await conn.execute(made.values(created_at=time, author=revision.author))
