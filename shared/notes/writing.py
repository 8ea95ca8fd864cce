"""Changes notes. A change adds a revision, so all but a purge can be undone.

Each function runs in its caller's transaction. Call `wake_indexer` after the commit.
"""

from dataclasses import fields
from uuid import UUID, uuid4

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import Row
from shared.errors import Invalid, NotFound, TooLarge
from shared.notes.content import Content
from shared.notes.paths import Place, owners_seen_by, place_to_write
from shared.notes.reading import Author
from shared.notes.tags import tag_key
from shared.notes.tasks import reindex, unindex

# Setting the key instead would take a stronger lock, which deadlocks with the foreign key's checks.
_LOCK_OWNER = text("""
    INSERT INTO note_owners AS old (owner) VALUES (:owner)
    ON CONFLICT (owner) DO UPDATE SET stored_bytes = old.stored_bytes
""")
_CHARGE = text("""
    UPDATE note_owners SET stored_bytes = stored_bytes + :bytes WHERE owner = :owner RETURNING stored_bytes
""")
_LOCK_NOTE = text("""
    SELECT n.id, n.revision, n.error, r.deleted, r.sha256, r.given_tags, r.tags
    FROM notes n JOIN note_revisions r ON (r.note_id, r.revision) = (n.id, n.revision)
    WHERE n.owner = :owner AND n.path = :path FOR NO KEY UPDATE OF n
""")
_ADD_REVISION = text("""
    WITH note AS (
        INSERT INTO notes (owner, path, revision) VALUES (:owner, :path, 1)
        ON CONFLICT (owner, path) DO UPDATE SET revision = notes.revision + 1, updated_at = now(),
            deleted_at = CASE WHEN :deleted THEN now() END
        RETURNING id, revision
    )
    INSERT INTO note_revisions (id, note_id, revision, deleted, author, sha256, size, stored_bytes,
        file, text, given_tags, tags, tag_keys)
    SELECT :id, id, revision, :deleted, :author, :sha256, :size, :stored_bytes,
        :file, :text, :given_tags, :tags, :tag_keys
    FROM note RETURNING note_id
""")
_REVISION = text("""
    SELECT n.path, r.deleted, r.sha256, r.size, r.file, r.given_tags, r.tags,
        CASE WHEN r.file IS NULL THEN r.text END AS text
    FROM notes n JOIN note_revisions r ON r.note_id = n.id
    WHERE n.owner = ANY(:owners) AND r.id = :id
""")
_PURGE = text("""
    WITH gone AS (DELETE FROM notes WHERE id = ANY(:ids))
    SELECT coalesce(sum(stored_bytes), 0) FROM note_revisions WHERE note_id = ANY(:ids)
""")


async def put_note(conn: AsyncConnection, place: Place, content: Content, author: Author, quota: int) -> None:
    note = await _lock(conn, place)
    if note and not note.deleted and (note.sha256, note.given_tags) == (content.sha256, content.given_tags):
        if note.error:
            await reindex(conn, [note.id])
        return
    await charge(conn, place.owner, content.size, quota)
    await reindex(conn, [await _add_revision(conn, place, content, author)])


async def given_tags(conn: AsyncConnection, place: Place) -> list[str]:
    note = await _lock(conn, place)
    return note.given_tags if note and not note.deleted else []


async def delete_note(conn: AsyncConnection, place: Place, author: Author) -> None:
    note = await _lock(conn, place)
    if note is None or note.deleted:
        raise NotFound("note")
    nothing = Content(sha256=note.sha256, size=0, file=None, text=None, given_tags=[], tags=note.tags)
    await _add_revision(conn, place, nothing, author, deleted=True)
    await unindex(conn, [note.id])


async def purge_note(conn: AsyncConnection, place: Place) -> None:
    note = await _lock(conn, place)
    if note is None:
        raise NotFound("note")
    await purge_locked_notes(conn, place.owner, [note.id])


async def purge_locked_notes(conn: AsyncConnection, owner: str, note_ids: list[int]) -> None:
    await unindex(conn, note_ids)
    freed = await conn.scalar(_PURGE, {"ids": note_ids})
    await conn.execute(_CHARGE, {"owner": owner, "bytes": -freed})


async def restore_revision(
    conn: AsyncConnection, user_id: str, revision_id: UUID, quota: int, *, admin: bool
) -> Place:
    """Make a revision's content the newest."""
    row = (await conn.execute(_REVISION, {"owners": owners_seen_by(user_id), "id": revision_id})).first()
    if row is None:
        raise NotFound("revision")
    place = place_to_write(user_id, row.path, admin=admin)
    if row.deleted:
        raise Invalid("revision_is_deletion", "That revision is a deletion. Restore the one before it.")
    content = Content(**{each.name: getattr(row, each.name) for each in fields(Content)})
    await put_note(conn, place, content, "user", quota)
    return place


async def lock_owner(conn: AsyncConnection, owner: str) -> None:
    await conn.execute(_LOCK_OWNER, {"owner": owner})


async def charge(conn: AsyncConnection, owner: str, size: int, quota: int) -> None:
    """Count bytes as stored. After a refusal the caller must roll back."""
    total = await conn.scalar(_CHARGE, {"owner": owner, "bytes": size})
    if size > 0 and total > quota:
        raise TooLarge(
            "notes_full",
            f"Your notes and their revisions would pass the limit of {quota:,} bytes "
            "(ANABRANCH_USER_NOTE_BYTES). Delete some with `?purge=true`.",
        )


async def _lock(conn: AsyncConnection, place: Place) -> Row | None:
    await lock_owner(conn, place.owner)
    return (await conn.execute(_LOCK_NOTE, {"owner": place.owner, "path": place.path})).first()


async def _add_revision(
    conn: AsyncConnection, place: Place, content: Content, author: Author, *, deleted: bool = False
) -> int:
    values = {each.name: getattr(content, each.name) for each in fields(content)} | {
        "id": uuid4(),
        "owner": place.owner,
        "path": place.path,
        "deleted": deleted,
        "author": author,
        "stored_bytes": content.size,
        "tag_keys": [tag_key(tag) for tag in content.tags],
    }
    note_id: int = await conn.scalar(_ADD_REVISION, values)
    return note_id
