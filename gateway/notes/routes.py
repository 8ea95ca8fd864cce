import asyncio
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request

from gateway.bodies import read_body
from gateway.paging import Cursor, Limit, Page, decode_cursor, encode_cursor
from gateway.routing import CurrentGateway, CurrentUser, api_router, require_admin
from shared.errors import Invalid
from shared.notes import reading, writing
from shared.notes.content import content_of
from shared.notes.indexer_client import IndexerClient
from shared.notes.paths import file_type, owners_seen_by, place_to_read, place_to_write
from shared.notes.reading import IndexStatus, Note, NoteSummary, Revision
from shared.notes.rebuild import rebuild_index
from shared.notes.search import MAX_HITS, MAX_QUERY_LENGTH, Found, Mode, Search
from shared.notes.tasks import wake_indexer

router = api_router("notes")

Tag = Annotated[str | None, Query(description="Only the notes with this tag, in any case.")]

_FILE = {
    "requestBody": {
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    }
}
# A change may move a file of the largest size, or all the chunks of one.
_CHANGE_SECONDS = 60


@router.get("/v1/notes")
async def list_notes(
    gateway: CurrentGateway,
    user: CurrentUser,
    tag: Tag = None,
    deleted: bool = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[NoteSummary]:
    """Your notes and the common ones, in the order of their paths."""
    after = decode_cursor(cursor, str) if cursor else ""
    owners = _owners_changed_by(user) if deleted else owners_seen_by(user.id)
    async with gateway.db.connection() as conn:
        notes = await reading.list_notes(conn, owners, tag=tag, deleted=deleted, after=after, limit=limit + 1)
    return Page(notes[:limit], encode_cursor(notes[limit - 1].path) if len(notes) > limit else None)


@router.put("/v1/notes/{path:path}", openapi_extra=_FILE)
async def put_note(
    gateway: CurrentGateway,
    user: CurrentUser,
    request: Request,
    path: str,
    tag: Annotated[list[str] | None, Query(description="Beside the front matter's. May be repeated.")] = None,
) -> NoteSummary:
    """The body is the file's bytes. The same file with the same tags again adds no revision."""
    settings = gateway.settings
    place = place_to_write(user.id, path, admin=user.admin)
    file_type(place.path)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise Invalid("not_a_file", "Send the file's bytes as the body, as `curl -T` does, and not a form.")
    file = await read_body(request, settings.max_note_bytes, "a note's file (ANABRANCH_MAX_NOTE_BYTES)")
    content = await asyncio.to_thread(content_of, place.path, file, settings.max_note_text_bytes)
    content = content.with_given_tags(tag or [])
    async with gateway.db.transaction(seconds=_CHANGE_SECONDS) as conn:
        await writing.put_note(conn, place, content, "user", settings.user_note_bytes)
        note = await reading.get_summary(conn, place)
    await wake_indexer(gateway.backends)
    return note


@router.get("/v1/notes/{path:path}")
async def get_note(gateway: CurrentGateway, user: CurrentUser, path: str) -> Note:
    """The text of a PDF, DOCX or HTML file is empty until the indexer has read it."""
    async with gateway.db.connection() as conn:
        return await reading.get_note(conn, place_to_read(user.id, path))


@router.delete("/v1/notes/{path:path}", status_code=204)
async def delete_note(gateway: CurrentGateway, user: CurrentUser, path: str, purge: bool = False) -> None:
    """Restoring a revision undoes this. With `purge` the revisions are erased too."""
    place = place_to_write(user.id, path, admin=user.admin)
    async with gateway.db.transaction(seconds=_CHANGE_SECONDS) as conn:
        await (writing.purge_note(conn, place) if purge else writing.delete_note(conn, place, "user"))
    await wake_indexer(gateway.backends)


@router.get("/v1/note-revisions")
async def list_note_revisions(
    gateway: CurrentGateway, user: CurrentUser, path: str, limit: Limit = 100, cursor: Cursor = None
) -> Page[Revision]:
    """The newest first."""
    before = decode_cursor(cursor, int) if cursor else None
    async with gateway.db.connection() as conn:
        found = await reading.list_revisions(
            conn, place_to_read(user.id, path), before=before, limit=limit + 1
        )
    return Page(found[:limit], encode_cursor(found[limit - 1].revision) if len(found) > limit else None)


@router.post("/v1/note-revisions/{revision_id}/restore")
async def restore_note_revision(gateway: CurrentGateway, user: CurrentUser, revision_id: UUID) -> NoteSummary:
    """Store that revision's content as a new revision."""
    quota = gateway.settings.user_note_bytes
    async with gateway.db.transaction(seconds=_CHANGE_SECONDS) as conn:
        place = await writing.restore_revision(conn, user.id, revision_id, quota, admin=user.admin)
        note = await reading.get_summary(conn, place)
    await wake_indexer(gateway.backends)
    return note


@router.get("/v1/search")
async def search_notes(
    gateway: CurrentGateway,
    user: CurrentUser,
    q: Annotated[str, Query(min_length=1, max_length=MAX_QUERY_LENGTH)],
    tag: Tag = None,
    limit: Annotated[int, Query(ge=1, le=MAX_HITS)] = 10,
    mode: Annotated[Mode, Query(description="`keywords` or `vectors` for one half alone.")] = "hybrid",
) -> Found:
    """The best chunks of your notes and the common ones."""
    return await IndexerClient(gateway.settings, gateway.http).search(Search(user.id, q, limit, tag, mode))


@router.get("/v1/index")
async def get_index(gateway: CurrentGateway, user: CurrentUser) -> IndexStatus:
    """Counts over the notes that you can search."""
    async with gateway.db.connection() as conn:
        return await reading.index_status(conn, user.id)


@router.post("/v1/index/rebuild", status_code=202)
async def rebuild(
    gateway: CurrentGateway,
    user: CurrentUser,
    everyone: Annotated[bool, Query(alias="all", description="Every user's notes. For admins.")] = False,
) -> IndexStatus:
    """Read, cut and embed your notes anew, and an admin's the common ones. Search works meanwhile."""
    if everyone:
        require_admin(user, "rebuild everyone's index")
    await rebuild_index(gateway.backends, None if everyone else _owners_changed_by(user))
    return await get_index(gateway, user)


def _owners_changed_by(user: CurrentUser) -> list[str]:
    return owners_seen_by(user.id) if user.admin else [user.id]
