"""Queries for the metadata of notes, revisions and indexing. `pieces.py` reads their content."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from sqlalchemy import ColumnElement, Select, Text, case, exists, false, func, or_, select, true, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.note_tables import note_collections, note_revisions, note_tasks, notes
from shared.db.rows import from_row
from shared.errors import NotFound
from shared.notes.access import Reader, may_read
from shared.notes.paths import NoteLocation, normal, owners_changed_by, owners_seen_by
from shared.notes.tags import tag_key

Author = Literal["user", "agent"]
Status = Literal["pending", "indexed", "failed"]


@dataclass(slots=True)
class NoteSummary:
    path: str
    url: str | None
    """Where a citation of the note links to."""
    title: str | None
    readers: list[str]
    """The groups that may read it. With none, it is not restricted."""
    tags: list[str]
    revision: int
    sha256: str
    size: int
    status: Status
    """How far it has been indexed."""
    error: str | None
    """Why its status is `failed`."""
    unread: str | None
    """Which parts of the file are not in its text, and why."""
    updated_at: datetime
    deleted_at: datetime | None


@dataclass(slots=True)
class Revision:
    id: UUID
    path: str
    revision: int
    deleted: bool
    author: Author
    sha256: str
    size: int
    tags: list[str]
    created_at: datetime


@dataclass(slots=True)
class TagCount:
    tag: str
    count: int


@dataclass(slots=True)
class IndexStatus:
    notes: int
    chunks: int
    pending: int
    failed: int
    keywords_only: int
    """Pending notes that keywords find already, and that lack only their vectors."""
    embedder_error: str | None


WITH_CURRENT_REVISION = notes.join(
    note_revisions, (note_revisions.c.note_id == notes.c.id) & (note_revisions.c.revision == notes.c.revision)
)
NOT_DELETED = notes.c.deleted_at.is_(None)
LINK = (
    func.coalesce(notes.c.given_url, note_revisions.c.url).label("url"),
    func.coalesce(notes.c.given_title, note_revisions.c.title).label("title"),
)
WAITS_FOR_BUDGET = note_tasks.c.claim.is_(None) & (note_tasks.c.due_at > func.now())
_OVER_BUDGET = "Most of a budget is spent, so new notes are found by keywords alone until it resets or grows."

_STATUS = case(
    (exists().where(note_tasks.c.note_id == notes.c.id), "pending"),
    (notes.c.error.is_(None), "indexed"),
    else_="failed",
)
_SUMMARIES = select(
    *notes.c["path", "readers", "revision", "error", "updated_at", "deleted_at"],
    *LINK,
    *note_revisions.c["tags", "sha256", "size", "unread"],
    _STATUS.label("status"),
).select_from(WITH_CURRENT_REVISION)
# The fields of `Revision`.
REVISIONS = select(
    notes.c.path,
    *note_revisions.c["id", "revision", "deleted", "author", "sha256", "size", "tags", "created_at"],
).join_from(notes, note_revisions)


def is_at(place: NoteLocation) -> ColumnElement[bool]:
    return (notes.c.owner == place.owner) & (notes.c.path == place.path)


def is_revision_at(place: NoteLocation) -> ColumnElement[bool]:
    """Matches a note's revisions. With the note's id as one value, Postgres reads them in their order."""
    note_id = select(notes.c.id).where(is_at(place)).correlate(None).scalar_subquery()
    return note_revisions.c.note_id == note_id


async def get_note(conn: AsyncConnection, reader: Reader, place: NoteLocation) -> NoteSummary:
    row = (await conn.execute(_SUMMARIES.where(is_at(place), NOT_DELETED, may_read(reader)))).first()
    if row is None:
        raise NotFound("note")
    return from_row(row, NoteSummary)


def is_in(folders: list[str] | None) -> ColumnElement[bool]:
    """Matches the notes in these folders, or all notes if None is given."""
    return (
        true()
        if folders is None
        else or_(false(), *(notes.c.path.startswith(each, autoescape=True) for each in folders))
    )


async def list_notes(
    conn: AsyncConnection,
    reader: Reader,
    *,
    after: str,
    limit: int,
    deleted: bool = False,
    tag: str | None = None,
    path_part: str | None = None,
    status: Status | None = None,
    folders: list[str] | None = None,
) -> list[NoteSummary]:
    """Lists the notes whose paths come after `after`. Deleted ones are for whoever could restore them."""
    user_id = reader.user_id
    owners = owners_changed_by(user_id, admin=reader.admin) if deleted else owners_seen_by(user_id)
    query = _SUMMARIES.where(notes.c.path > after, ~NOT_DELETED if deleted else NOT_DELETED)
    query = query.where(may_read(reader), is_in(folders))
    if key := tag_key(tag or ""):
        query = query.where(note_revisions.c.tag_keys.contains([key]))
    if path_part:
        query = query.where(notes.c.path.regexp_match(_pattern_in_any_case(normal(path_part))))
    if status:
        query = query.where(_STATUS.in_([status]))
    # A page from each owner, so that each is read in the order of its index.
    pages = (query.where(notes.c.owner == owner).order_by(notes.c.path).limit(limit) for owner in owners)
    found = union_all(*pages).subquery()
    rows = await conn.execute(select(found).order_by(found.c.path).limit(limit))
    return [from_row(row, NoteSummary) for row in rows]


async def count_tags(conn: AsyncConnection, reader: Reader, *, after: str, limit: int) -> list[TagCount]:
    """Counts the notes of each tag that comes after `after`. Spellings that differ in case are one tag."""
    tags = func.unnest(note_revisions.c.tags, note_revisions.c.tag_keys).table_valued("tag", "key")
    tags = tags.render_derived()
    spelling, key = (column.cast(Text).collate("C") for column in tags.c)
    rows = await conn.execute(
        select(func.min(spelling), func.count())
        .select_from(WITH_CURRENT_REVISION.join(tags, true()))
        .where(may_read(reader), NOT_DELETED, key > tag_key(after))
        .group_by(key)
        # The parent of a nested tag has a key, but no spelling unless a note has that very tag.
        .having(func.count(spelling) > 0)
        .order_by(key)
        .limit(limit)
    )
    return [TagCount(*row) for row in rows]


async def get_revision(conn: AsyncConnection, reader: Reader, revision_id: UUID) -> Revision:
    row = (await conn.execute(_revisions_for(reader).where(note_revisions.c.id == revision_id))).first()
    if row is None:
        raise NotFound("revision")
    return from_row(row, Revision)


async def list_revisions(
    conn: AsyncConnection, reader: Reader, place: NoteLocation, *, before: int | None, limit: int
) -> list[Revision]:
    """Lists a note's revisions, the newest first."""
    query = _revisions_for(reader).where(is_revision_at(place))
    query = query.order_by(note_revisions.c.revision.desc()).limit(limit)
    if before is not None:
        query = query.where(note_revisions.c.revision < before)
    revisions = [from_row(row, Revision) for row in await conn.execute(query)]
    if not revisions:
        raise NotFound("note")
    return revisions


async def index_status(conn: AsyncConnection, reader: Reader) -> IndexStatus:
    # `vector` sorts last, so it comes up only if no other task is left.
    tasks = select(note_tasks.c.kind, WAITS_FOR_BUDGET.label("waits")).where(
        note_tasks.c.note_id == notes.c.id
    )
    task = tasks.order_by(note_tasks.c.kind).limit(1).lateral()
    lacks_only_vectors = (task.c.kind == "vector") & (notes.c.served_edition == notes.c.edition)
    embedder_error = select(note_collections.c.error).where(note_collections.c.kind == "vector")
    over_budget = case((func.bool_or(task.c.waits & (task.c.kind == "vector")), _OVER_BUDGET))
    counts = select(
        func.count().label("notes"),
        func.coalesce(func.sum(notes.c.served_chunks), 0).label("chunks"),
        func.count(task.c.kind).label("pending"),
        func.count(notes.c.error).filter(task.c.kind.is_(None)).label("failed"),
        func.count().filter(lacks_only_vectors).label("keywords_only"),
        func.coalesce(embedder_error.scalar_subquery(), over_budget).label("embedder_error"),
    ).select_from(notes.outerjoin(task, true()))
    result = await conn.execute(counts.where(may_read(reader), NOT_DELETED))
    return from_row(result.one(), IndexStatus)


def _revisions_for(reader: Reader) -> Select[*tuple[Any, ...]]:
    """Selects the revisions that a reader may see: of a deleted note, only if they could restore it."""
    may_restore = notes.c.owner.in_(owners_changed_by(reader.user_id, admin=reader.admin))
    return REVISIONS.where(may_read(reader), NOT_DELETED | may_restore)


def _pattern_in_any_case(text: str) -> str:
    """Builds a case-insensitive regex for `text`, since the paths' collation folds only ASCII case."""
    cases = ({letter, letter.lower(), letter.upper()} for letter in text)
    return "".join(
        "[" + "".join(f"\\U{ord(form):08x}" for form in forms if len(form) == 1) + "]" for forms in cases
    )
