"""Moves a revision's text or file to and from Postgres in pieces, so that no process needs all of it."""

import asyncio
from dataclasses import dataclass
from typing import IO, Any, Literal

from sqlalchemy import ColumnElement, LargeBinary, Select, case, func, insert, literal, select
from sqlalchemy.dialects.postgresql import aggregate_order_by
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.note_tables import note_revisions, upload_pieces
from shared.errors import NotFound
from shared.notes.paths import PAGED_TYPES, NoteLocation, file_type
from shared.notes.reading import NoteSummary, Revision, is_revision_at

PIECE_BYTES = 256 * 1024

_TEXT = func.coalesce(note_revisions.c.long_text, func.convert_to(note_revisions.c.text, "UTF8"))
_FORMS = {"text": _TEXT, "file": func.coalesce(note_revisions.c.file, note_revisions.c.original, _TEXT)}


@dataclass(frozen=True, slots=True)
class StoredBytes:
    """A revision's text as UTF-8, or its file."""

    place: NoteLocation
    revision: NoteSummary | Revision
    form: Literal["text", "file"]

    async def size(self, conn: AsyncConnection) -> int:
        """Returns the size in bytes, which is 0 for text that the indexer has not extracted yet."""
        return await self._value(conn, func.octet_length(_FORMS[self.form])) or 0

    async def read(self, conn: AsyncConnection, start: int, length: int) -> bytes:
        piece = func.substr(_FORMS[self.form], start + 1, length, type_=LargeBinary)
        return await self._value(conn, piece) or b""

    async def page_at(self, conn: AsyncConnection, start: int) -> int | None:
        """Returns the number of the page or slide that holds this byte of the text, if the text has pages."""
        if file_type(self.place.path) not in PAGED_TYPES:
            return None
        # This form is text, even where `start` cuts a character, and leaves a form feed as it is.
        before = func.encode(func.substr(_TEXT, 1, start), "escape")
        page = func.length(before) - func.length(func.replace(before, "\f", "")) + 1
        return await self._value(conn, case((note_revisions.c.text.contains("\f"), page))) or None

    async def _value(self, conn: AsyncConnection, column: ColumnElement[Any]) -> Any:
        row = (await conn.execute(select_content(self.place, self.revision, column))).first()
        if row is None:
            raise NotFound("note")
        return row[0]


async def send_in_pieces(conn: AsyncConnection, target: str, file: IO[bytes]) -> ColumnElement[Any]:
    """Uploads a file in pieces to `upload_pieces`. Returns SQL that joins them for the column `target`."""
    position = 0
    while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
        await conn.execute(insert(upload_pieces), {"target": target, "position": position, "bytes": piece})
        position += 1
    joined = func.string_agg(
        upload_pieces.c.bytes, aggregate_order_by(literal(b""), upload_pieces.c.position)
    )
    whole = select(func.coalesce(joined, b"")).where(upload_pieces.c.target == target).scalar_subquery()
    return func.convert_from(whole, "UTF8") if target == "text" else whole


def select_content(
    place: NoteLocation, revision: NoteSummary | Revision, *columns: Any
) -> Select[*tuple[Any, ...]]:
    """Selects from the row that stores a revision's content, which a restore moves to a later revision."""
    return (
        select(*columns)
        .select_from(note_revisions)
        .where(
            is_revision_at(place),
            note_revisions.c.revision >= revision.revision,
            note_revisions.c.sha256 == revision.sha256,
            note_revisions.c.file.is_not(None) | note_revisions.c.text.is_not(None),
        )
        .order_by(note_revisions.c.revision)
        .limit(1)
    )
