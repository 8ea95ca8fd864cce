"""Reads notes, their revisions and the state of their index."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row
from shared.errors import NotFound
from shared.notes.paths import Place, owners_seen_by
from shared.notes.tags import tag_key

Author = Literal["user", "agent"]


@dataclass(slots=True)
class NoteSummary:
    path: str
    tags: list[str]
    revision: int
    sha256: str
    size: int
    status: Literal["pending", "indexed", "failed"]
    error: str | None
    updated_at: datetime
    deleted_at: datetime | None


@dataclass(slots=True)
class Note(NoteSummary):
    # Empty until the indexer has read a PDF, DOCX or HTML file.
    text: str


@dataclass(slots=True)
class Revision:
    id: UUID
    revision: int
    deleted: bool
    author: Author
    sha256: str
    size: int
    tags: list[str]
    created_at: datetime


@dataclass(slots=True)
class IndexStatus:
    notes: int
    chunks: int
    pending: int
    failed: int
    # Pending notes that keywords find already, and that lack only their vectors.
    keywords_only: int
    embedder_error: str | None


CURRENT = "notes n JOIN note_revisions r ON (r.note_id, r.revision) = (n.id, n.revision)"
_PENDING = "EXISTS (SELECT FROM note_tasks t WHERE t.note_id = n.id)"
_SUMMARY = f"""
    n.path, r.tags, n.revision, r.sha256, r.size, n.error, n.updated_at, n.deleted_at,
    CASE WHEN {_PENDING} THEN 'pending' WHEN n.error IS NULL THEN 'indexed' ELSE 'failed' END AS status
"""
_AT_PLACE = "n.owner = :owner AND n.path = :path"

_FIND_SUMMARY = text(f"SELECT {_SUMMARY} FROM {CURRENT} WHERE {_AT_PLACE}")
_FIND = text(f"""
    SELECT {_SUMMARY}, coalesce(r.text, '') AS text FROM {CURRENT} WHERE {_AT_PLACE} AND n.deleted_at IS NULL
""")
# A page from each owner, so that each is read in the order of its index.
_LIST = text(f"""
    SELECT page.* FROM unnest(CAST(:owners AS text[])) AS seen (owner), LATERAL (
        SELECT {_SUMMARY} FROM {CURRENT}
        WHERE n.owner = seen.owner AND n.path > :after AND (n.deleted_at IS NOT NULL) = :deleted
            AND (:tag = '' OR :tag = ANY(r.tag_keys))
        ORDER BY n.path LIMIT :limit
    ) page ORDER BY page.path LIMIT :limit
""")
_REVISIONS = text(f"""
    SELECT r.id, r.revision, r.deleted, r.author, r.sha256, r.size, r.tags, r.created_at
    FROM notes n JOIN note_revisions r ON r.note_id = n.id
    WHERE {_AT_PLACE} AND r.revision < coalesce(CAST(:before AS numeric), n.revision + 1)
    ORDER BY r.revision DESC LIMIT :limit
""")
_STATUS = text("""
    SELECT count(*) AS notes, coalesce(sum(n.served_chunks), 0) AS chunks,
        count(t.kind) AS pending,
        count(*) FILTER (WHERE t.kind IS NULL AND n.error IS NOT NULL) AS failed,
        count(*) FILTER (WHERE t.kind = 'vector' AND n.served_edition = n.edition) AS keywords_only,
        (SELECT error FROM note_collections WHERE kind = 'vector') AS embedder_error
    FROM notes n
    -- 'vector' sorts last, so it comes up only if nothing else is left.
    LEFT JOIN LATERAL (SELECT kind FROM note_tasks WHERE note_id = n.id ORDER BY kind LIMIT 1) t ON true
    WHERE n.owner = ANY(:owners) AND n.deleted_at IS NULL
""")


async def get_note(conn: AsyncConnection, place: Place) -> Note:
    row = (await conn.execute(_FIND, {"owner": place.owner, "path": place.path})).first()
    if row is None:
        raise NotFound("note")
    return from_row(row, Note)


async def get_summary(conn: AsyncConnection, place: Place) -> NoteSummary:
    """Of a note that this transaction has written."""
    row = (await conn.execute(_FIND_SUMMARY, {"owner": place.owner, "path": place.path})).one()
    return from_row(row, NoteSummary)


async def list_notes(
    conn: AsyncConnection, owners: list[str], *, tag: str | None, deleted: bool, after: str, limit: int
) -> list[NoteSummary]:
    values = {"owners": owners, "tag": tag_key(tag or ""), "after": after, "limit": limit, "deleted": deleted}
    return [from_row(row, NoteSummary) for row in (await conn.execute(_LIST, values)).all()]


async def list_revisions(
    conn: AsyncConnection, place: Place, *, before: int | None, limit: int
) -> list[Revision]:
    values = {"owner": place.owner, "path": place.path, "before": before, "limit": limit}
    revisions = [from_row(row, Revision) for row in (await conn.execute(_REVISIONS, values)).all()]
    if not revisions:
        raise NotFound("note")
    return revisions


async def index_status(conn: AsyncConnection, user_id: str) -> IndexStatus:
    return from_row((await conn.execute(_STATUS, {"owners": owners_seen_by(user_id)})).one(), IndexStatus)
