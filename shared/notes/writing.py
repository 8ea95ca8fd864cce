"""Changes notes. A change adds a revision, so all but a purge can be undone.

Each function runs in its caller's transaction. Call `lock_note` first, and `wake_indexer` after the commit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any, TypedDict
from uuid import uuid4

from sqlalchemy import delete, func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.event_tables import ABOUT_A_NOTE, webhook_deliveries
from shared.db.note_tables import note_owners, note_revisions, notes, upload_pieces
from shared.errors import NotFound
from shared.jobs import discard_exports_of_note
from shared.limits.storage import check_stored_bytes
from shared.notes.content import Content
from shared.notes.paths import NoteLocation
from shared.notes.pieces import select_content, send_in_pieces
from shared.notes.reading import NOT_DELETED, WITH_CURRENT_REVISION, Author, Revision, is_at
from shared.notes.tags import tag_keys
from shared.notes.tasks import index_for_new_readers, reindex, unindex

# What a revision says about its content, as against the content itself.
_DESCRIPTION = note_revisions.c[
    *("id", "note_id", "revision", "author", "sha256", "size", "created_at"),
    *("url", "title", "given_tags", "tags", "tag_keys"),
]


@dataclass(frozen=True, slots=True)
class LockedNote:
    """The current state of a note path, locked against other writers until the transaction ends."""

    place: NoteLocation
    # These are empty where there is no note, or a deleted one.
    revision: int | None = None
    sha256: str | None = None
    error: str | None = None
    given_tags: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    id: int | None = None


class Properties(TypedDict, total=False):
    """What is set for a note's path and belongs to no revision, so that a restore does not change it."""

    readers: list[str]
    given_url: str | None
    given_title: str | None


async def lock_owner(conn: AsyncConnection, owner: str) -> None:
    # Setting the key instead would take a stronger lock, which deadlocks with the foreign key's checks.
    unchanged = {"stored_bytes": note_owners.c.stored_bytes}
    row = insert(note_owners).values(owner=owner)
    await conn.execute(row.on_conflict_do_update(index_elements=["owner"], set_=unchanged))


async def lock_note(conn: AsyncConnection, place: NoteLocation) -> LockedNote:
    await lock_owner(conn, place.owner)
    found = await conn.execute(
        select(*notes.c["id", "revision", "error"], *note_revisions.c["sha256", "given_tags", "tags"])
        .select_from(WITH_CURRENT_REVISION)
        .where(is_at(place), NOT_DELETED)
        .with_for_update(of=notes, key_share=True)
    )
    return LockedNote(place, **found.mappings().first() or {})


async def put_note(
    conn: AsyncConnection,
    note: LockedNote,
    content: Content,
    author: Author,
    quota: int,
    *,
    tags: list[str] | None = None,
    files: Mapping[str, IO[bytes]] = {},
) -> int:
    """Stores the content, and returns the note's revision.

    Without `tags` it keeps those that were given before. `files` has the values of the columns `file`, `text`
    or `original` that are not in `content`.
    """
    content = content.with_given_tags(note.given_tags if tags is None else tags)
    if revision := await _revision_if_unchanged(conn, note, content.sha256, content.given_tags):
        return revision
    await charge(conn, note.place.owner, content.size, quota)
    new = await _next_revision(conn, note.place, author, content.tags)
    columns = "sha256", "size", "file", "text", "unread", "given_tags", "url", "title"
    stored = {name: getattr(content, name) for name in columns}
    stored |= {name: await send_in_pieces(conn, name, file) for name, file in files.items()}
    await conn.execute(insert(note_revisions).values(**stored, **new, stored_bytes=content.size))
    if files:
        await conn.execute(delete(upload_pieces))
    await reindex(conn, [new["note_id"]])
    return int(new["revision"])


async def set_properties(conn: AsyncConnection, place: NoteLocation, given: Properties) -> set[str]:
    """Stores the properties that are given for an existing note. Returns the names of those that changed."""
    if not given:
        return set()
    before = (await conn.execute(select(notes).where(is_at(place)))).mappings().one()
    if changes := {name: value for name, value in given.items() if value != before[name]}:
        await conn.execute(update(notes).where(is_at(place)).values(**changes, updated_at=func.now()))
    if "readers" in changes:
        await index_for_new_readers(conn, before["id"])
    return set(changes)


async def restore_revision(conn: AsyncConnection, note: LockedNote, revision: Revision) -> None:
    """Restores an old revision as the newest. No content is copied, so this works with a full quota too."""
    holder = (await conn.execute(select_content(note.place, revision, *_DESCRIPTION))).first()
    given_tags = await conn.scalar(select(note_revisions.c.given_tags).filter_by(id=revision.id))
    if holder is None or given_tags is None:
        raise NotFound("revision")
    if await _revision_if_unchanged(conn, note, revision.sha256, given_tags):
        return
    # The row with the content becomes the new revision, and a row without content takes its old place.
    new = await _next_revision(conn, note.place, "user", revision.tags)
    await conn.execute(update(note_revisions).filter_by(id=holder.id).values(**new, given_tags=given_tags))
    await conn.execute(insert(note_revisions).values(**holder._asdict(), stored_bytes=0))
    await reindex(conn, [holder.note_id])


async def delete_note(conn: AsyncConnection, note: LockedNote, author: Author) -> None:
    if note.id is None:
        raise NotFound("note")
    new = await _next_revision(conn, note.place, author, note.tags, deleted=True)
    deletion = insert(note_revisions).values(**new, sha256=note.sha256, size=0, stored_bytes=0, given_tags=[])
    await conn.execute(deletion)
    await unindex(conn, [note.id])


async def purge_notes(conn: AsyncConnection, owner: str, place: NoteLocation | None = None) -> int:
    """Permanently deletes the note at `place`, or else up to 200 of the owner's notes. Returns the count."""
    await lock_owner(conn, owner)
    chosen = select(notes.c.id).where(is_at(place) if place else notes.c.owner == owner)
    note_ids = list(await conn.scalars(chosen.order_by(notes.c.id).limit(200).with_for_update()))
    await unindex(conn, note_ids)
    stored = select(func.sum(note_revisions.c.stored_bytes)).where(note_revisions.c.note_id.in_(note_ids))
    await charge(conn, owner, -(await conn.scalar(stored) or 0), quota=0)
    await conn.execute(delete(notes).where(notes.c.id.in_(note_ids)))
    if place:
        # The events of a note name its path, which may be private text.
        about_it = text(ABOUT_A_NOTE), webhook_deliveries.c.ids.contains({"path": place.path})
        await conn.execute(delete(webhook_deliveries).where(*about_it).filter_by(user_id=owner))
    if note_ids:
        await discard_exports_of_note(conn, owner, min(note_ids))
    return len(note_ids)


async def charge(conn: AsyncConnection, owner: str, size: int, quota: int) -> None:
    """Adds `size` (possibly negative) to the owner's stored bytes. Raises over quota; then roll back."""
    own = update(note_owners).where(note_owners.c.owner == owner)
    await conn.execute(own.values(stored_bytes=note_owners.c.stored_bytes + size))
    if size > 0:
        await check_stored_bytes(conn, owner, quota)


async def _revision_if_unchanged(
    conn: AsyncConnection, note: LockedNote, sha256: str, given_tags: list[str]
) -> int | None:
    """Returns the current revision if the note already has this content, reindexing it if it had failed."""
    if note.id is None or (note.sha256, note.given_tags) != (sha256, given_tags):
        return None
    if note.error:
        await reindex(conn, [note.id])
    return note.revision


async def _next_revision(
    conn: AsyncConnection, place: NoteLocation, author: Author, tags: list[str], *, deleted: bool = False
) -> dict[str, Any]:
    """Creates the note or increments its revision number, and returns column values for the new revision."""
    changes = {
        "revision": notes.c.revision + 1,
        "updated_at": func.now(),
        "deleted_at": func.now() if deleted else None,
    }
    note = await conn.execute(
        insert(notes)
        .values(owner=place.owner, path=place.path, revision=1)
        .on_conflict_do_update(index_elements=["owner", "path"], set_=changes)
        .returning(notes.c.id.label("note_id"), notes.c.revision)
    )
    return note.one()._asdict() | {
        "id": uuid4(),
        "deleted": deleted,
        "author": author,
        "tags": tags,
        "tag_keys": tag_keys(tags),
        "created_at": func.now(),
    }
