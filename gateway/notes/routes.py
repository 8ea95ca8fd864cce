"""The routes of notes, their revisions and their tags.

A note is a file that a user or the agent has stored. Its path says who can read it:

| Path | Read by | Changed by |
|---|---|---|
| `common/…` | Everyone | The operator |
| `@org/…` | The organisation's members, or only its `readers` | The organisation's admins |
| Any other | Its user | Its user, and their agent |

For a user in no organisation, `@org/` is a private folder like any other. Whoever can read a shared note can
read its earlier revisions too, until it is deleted. Revisions stay until the note is purged, and count
towards the quota.

A note's `ETag` is its revision. A `PUT`, a `DELETE` and a restore take `If-Match: 3`, or `If-None-Match: *`
for a note that must not exist yet. If the condition fails they get 412 with the present `revision`. Revisions
count from 1 again after a purge.

Files over 256 KiB are streamed. On each gateway, two of a user's large uploads are read at a time, and the
others wait for up to 60 s. After the first, they are stored at 4 MiB/s, since everyone's commits wait while
Postgres logs one. Beyond `ANABRANCH_USER_NOTE_UPLOADS` or `ANABRANCH_USER_NOTE_DOWNLOADS` the answer is 429.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Annotated
from uuid import UUID

import msgspec
from fastapi import Depends, Header, Query, Request, Response
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.deletion import IfDeleted, NotDeleted
from gateway.etags import names_version
from gateway.notes.purge import erase_from_chats, keep_out_of_search_results
from gateway.paging import Cursor, Limit, Page, decode_cursor, page_of
from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.state import Gateway
from shared import audit
from shared.db.note_tables import notes
from shared.errors import Invalid, NotFound, PreconditionFailed
from shared.notes import reading, writing
from shared.notes.access import Reader, checked_readers
from shared.notes.links import MAX_TITLE, checked_url, usable_title
from shared.notes.paths import (
    NoteLocation,
    file_type,
    locate_for_read,
    locate_for_write,
)
from shared.notes.pieces import StoredBytes
from shared.notes.reading import NoteSummary, Revision, Status, TagCount, is_at
from shared.notes.tasks import wake_indexer
from shared.outbox import emit

router = api_router("notes")

Tag = Annotated[str | None, Query(description="Only the notes with this tag, in any case.")]

_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
# A change may move a file of the largest size, or all the chunks of one.
_CHANGE_SECONDS = 60


@dataclass(slots=True)
class Note(NoteSummary):
    text: str


@dataclass(slots=True)
class RevisionWithText(Revision):
    text: str


@dataclass(slots=True)
class _Conditions:
    if_match: str | None
    if_none_match: str | None

    def check(self, revision: int | None) -> None:
        """Raises `PreconditionFailed` unless the note's revision satisfies `If-Match` and `If-None-Match`."""
        is_missed = self.if_match is not None and not names_version(self.if_match, revision)
        if is_missed or names_version(self.if_none_match or "", revision):
            state = f"The note is at revision {revision}" if revision else "There is no such note"
            message = f"{state}, which is not what this change expected. Load it again, and redo the change."
            raise PreconditionFailed("precondition_failed", message, revision=revision)


async def _conditions(
    if_match: Annotated[str | None, Header(description="Only if the note is at this revision.")] = None,
    if_none_match: Annotated[str | None, Header(description="With `*`, only if there is no note.")] = None,
) -> _Conditions:
    return _Conditions(if_match, if_none_match)


Conditions = Annotated[_Conditions, Depends(_conditions)]


def reader_of(user: CurrentUser) -> Reader:
    return Reader(user.id, user.groups, user.admin)


@router.get("/v1/notes")
async def list_notes(
    gateway: CurrentGateway,
    user: CurrentUser,
    q: Annotated[str | None, Query(max_length=1024, description="A part of the path, in any case.")] = None,
    tag: Tag = None,
    status: Status | None = None,
    deleted: bool = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[NoteSummary]:
    """Lists your notes and the shared ones, in the order of their paths."""
    after = decode_cursor(cursor, str) if cursor else ""
    reader = reader_of(user)
    async with gateway.db.connection() as conn:
        found = await reading.list_notes(
            conn, reader, after=after, limit=limit + 1, deleted=deleted, tag=tag, path_part=q, status=status
        )
    return page_of(found, limit, lambda note: note.path)


@router.put("/v1/notes/{path:path}", openapi_extra={"requestBody": _FILE})
async def put_note(
    gateway: CurrentGateway,
    user: CurrentUser,
    request: Request,
    response: Response,
    conditions: Conditions,
    path: str,
    tag: Annotated[
        list[str] | None,
        Query(description="Replaces the tags given before; an empty one removes them. May be repeated."),
    ] = None,
    add_tag: Annotated[
        list[str] | None, Query(description="Adds to the tags given before. May be repeated.")
    ] = None,
    readers: Annotated[
        list[str] | None, Query(description="In `@org/`, a group that may read the note. May be repeated.")
    ] = None,
    url: Annotated[str | None, Query(description="Where a citation of the note links to.")] = None,
    title: Annotated[str | None, Query(max_length=MAX_TITLE)] = None,
) -> NoteSummary:
    """Stores the body as the note's file. The same file with the same tags again adds no revision.

    `readers`, `url` and `title` stay until they are given again, and an empty one removes them.

    They also outlast a deletion and a restore, and changing them adds no revision.

    With `readers`, a note in `@org/` is for the members of those groups (up to 100) and the organisation's
    admins. To anyone else it does not exist: not in search, lists, tags, counts, revisions or the agent's
    tools. A user who loses access loses it with their next request, but a turn keeps the groups that its user
    had when it was sent or last resumed. New readers can open the note at once, and search finds it once it
    is no longer `pending`. What a chat already holds of the note stays there until the note is purged.

    `url` is http or https, with at most 2,000 characters. Without `url` and `title`, they come from a
    Markdown file's front matter, or from a web page's canonical link and `<title>`.
    """
    place = locate_for_write(user.id, path, admin=user.admin)
    file_type(place.path)
    properties = writing.Properties()
    if readers is not None:
        properties["readers"] = checked_readers(place, readers)
    if url is not None:
        properties["given_url"] = checked_url(url)
    if title is not None:
        properties["given_title"] = usable_title(title)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise Invalid("not_a_file", "Send the file's bytes as the body, as `curl -T` does, and not a form.")
    quota = gateway.settings.user_note_bytes
    async with (
        gateway.transfers.upload(user.id, place.path, request) as (content, files),
        gateway.db.transaction(seconds=_CHANGE_SECONDS) as conn,
    ):
        note = await writing.lock_note(conn, place)
        conditions.check(note.revision)
        tags = [*(note.given_tags if tag is None else tag), *(add_tag or ())]
        await writing.put_note(conn, note, content, "user", quota, tags=tags, files=files)
        changed = await writing.set_properties(conn, place, properties)
        stored = await reading.get_note(conn, reader_of(user), place)
        if stored.revision != note.revision or changed - {"readers"}:
            await _audit(conn, user, "note.write", place)
        if "readers" in changed:
            await _audit(conn, user, "note.readers", place)
        if stored.revision != note.revision or changed:
            await emit(conn, "note.changed", user.id)
    await wake_indexer(gateway.backends)
    return _with_etag(response, stored)


@router.get("/v1/notes/{path:path}", response_model=Note)
async def get_note(gateway: CurrentGateway, user: CurrentUser, path: str) -> Response:
    """Returns the note with its text. The text of a PDF or the like is empty until it has been indexed."""
    place = locate_for_read(user.id, path)
    async with gateway.db.connection() as conn:
        note = await reading.get_note(conn, reader_of(user), place)
    response = await gateway.transfers.json_with_text(user.id, StoredBytes(place, note, "text"))
    _with_etag(response, note)
    return response


@router.delete("/v1/notes/{path:path}", status_code=204)
async def delete_note(
    gateway: CurrentGateway,
    user: CurrentUser,
    conditions: Conditions,
    path: str,
    purge: bool = False,
    if_deleted: IfDeleted = False,
) -> None:
    """Hides the note until a revision is restored. `purge` erases it for good, from chats too.

    A purge erases the note's revisions and chunks. It also cleans every chat in which a tool had the note,
    those in the bin and those of other users included:

    - Tool results that held its text say that it was erased, and the arguments of calls that read or wrote it
      are emptied.
    - Its sources and citations are removed, and summaries from that point on are dropped.
    - A live turn is aborted, and stored events are erased from Redis.

    What a user or the model said in its own words stays, even a quotation, so delete those messages yourself.
    If a purge breaks off, the note is left deleted: repeat the request. The vectors hold no text, but their
    bytes can stay in the vector store's files until it compacts them.
    """
    place = locate_for_write(user.id, path, admin=user.admin)
    async with _changing(gateway, user.id) as conn:
        note = await writing.lock_note(conn, place)
        conditions.check(note.revision)
        if if_deleted and note.revision:
            raise NotDeleted("note")
        if purge:
            await keep_out_of_search_results(conn, place)
        if note.revision or not purge:
            await writing.delete_note(conn, note, "user")
            await _audit(conn, user, "note.delete", place)
    if purge:
        # The note goes last, so that a purge that breaks off shows in the bin, and can be repeated.
        was_in_chats = await erase_from_chats(gateway.backends, place)
        async with _changing(gateway, user.id) as conn:
            if if_deleted and (await writing.lock_note(conn, place)).revision:
                raise NotDeleted("note")
            await _audit(conn, user, "note.purge", place)
            if not await writing.purge_notes(conn, place.owner, place) and not was_in_chats:
                raise NotFound("note")


@router.get("/v1/note-tags")
async def list_note_tags(
    gateway: CurrentGateway, user: CurrentUser, limit: Limit = 100, cursor: Cursor = None
) -> Page[TagCount]:
    """Lists the tags of your notes and the shared ones, each with its number of notes."""
    after = decode_cursor(cursor, str) if cursor else ""
    async with gateway.db.connection() as conn:
        tags = await reading.count_tags(conn, reader_of(user), after=after, limit=limit + 1)
    return page_of(tags, limit, lambda each: each.tag)


@router.get("/v1/note-revisions")
async def list_note_revisions(
    gateway: CurrentGateway, user: CurrentUser, path: str, limit: Limit = 100, cursor: Cursor = None
) -> Page[Revision]:
    """Lists a note's revisions, the newest first."""
    place, before = locate_for_read(user.id, path), decode_cursor(cursor, int) if cursor else None
    async with gateway.db.connection() as conn:
        found = await reading.list_revisions(conn, reader_of(user), place, before=before, limit=limit + 1)
    return page_of(found, limit, lambda each: each.revision)


@router.get("/v1/note-revisions/{revision_id}", response_model=RevisionWithText)
async def get_note_revision(gateway: CurrentGateway, user: CurrentUser, revision_id: UUID) -> Response:
    """Returns a revision with its text."""
    revision = await _find_revision(gateway, user, revision_id)
    if revision.deleted:
        return Response(msgspec.json.encode(asdict(revision) | {"text": ""}), media_type="application/json")
    text = StoredBytes(locate_for_read(user.id, revision.path), revision, "text")
    return await gateway.transfers.json_with_text(user.id, text)


@router.get("/v1/note-revisions/{revision_id}/file", response_class=Response, responses={200: _FILE})
async def get_note_revision_file(gateway: CurrentGateway, user: CurrentUser, revision_id: UUID) -> Response:
    """Returns a revision's file as it was uploaded, as a download that a browser does not open."""
    revision = await _find_revision(gateway, user, revision_id)
    _refuse_deletion(revision)
    file = StoredBytes(locate_for_read(user.id, revision.path), revision, "file")
    return await gateway.transfers.file(user.id, file, file.place.path)


@router.post("/v1/note-revisions/{revision_id}/restore")
async def restore_note_revision(
    gateway: CurrentGateway, user: CurrentUser, response: Response, conditions: Conditions, revision_id: UUID
) -> NoteSummary:
    """Makes that revision's content and tags the newest revision. This takes none of your quota."""
    revision = await _find_revision(gateway, user, revision_id)
    place = locate_for_write(user.id, revision.path, admin=user.admin)
    _refuse_deletion(revision)
    async with _changing(gateway, user.id) as conn:
        note = await writing.lock_note(conn, place)
        conditions.check(note.revision)
        await writing.restore_revision(conn, note, revision)
        await _audit(conn, user, "note.restore", place)
        return _with_etag(response, await reading.get_note(conn, reader_of(user), place))


@asynccontextmanager
async def _changing(gateway: Gateway, user_id: str) -> AsyncIterator[AsyncConnection]:
    """Opens a transaction once the user's earlier note changes are done, and wakes the indexer after it."""
    async with (
        gateway.transfers.changes.slot(user_id),
        gateway.db.transaction(seconds=_CHANGE_SECONDS) as conn,
    ):
        yield conn
        await emit(conn, "note.changed", user_id)
    await wake_indexer(gateway.backends)


async def _audit(conn: AsyncConnection, user: CurrentUser, action: str, place: NoteLocation) -> None:
    """Audits a change to a shared note. The entry has the note's id, since a path may be private text."""
    if place.owner != user.id and (note_id := await conn.scalar(select(notes.c.id).where(is_at(place)))):
        await audit.record(conn, user.id, action, note_id)


async def _find_revision(gateway: Gateway, user: CurrentUser, revision_id: UUID) -> Revision:
    async with gateway.db.connection() as conn:
        return await reading.get_revision(conn, reader_of(user), revision_id)


def _refuse_deletion(revision: Revision) -> None:
    if revision.deleted:
        raise Invalid("revision_is_deletion", "That revision is a deletion. Take the one before it.")


def _with_etag(response: Response, note: NoteSummary) -> NoteSummary:
    response.headers["ETag"] = f'"{note.revision}"'
    return note
