"""Writes all that a user has into a ZIP, which goes to Postgres a piece at a time.

It holds the messages and notes that there were when it first began. So what the user adds or erases later
neither keeps it from ending nor starts it again.
"""

import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from io import RawIOBase
from itertools import accumulate
from pathlib import PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from uuid import UUID
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import msgspec
from sqlalchemy import Column, Select, Text, bindparam, cast, delete, exists, func, insert, select

from agent_worker.portability import layout
from agent_worker.portability.job import STEP_SECONDS, Job
from agent_worker.portability.markdown import MarkdownCopy
from shared.chats.columns import attachments_from
from shared.db.attachment_tables import attachments
from shared.db.columns import Json
from shared.db.memory_tables import memories
from shared.db.note_tables import note_revisions, notes
from shared.db.rows import Row, from_row
from shared.db.schedule_tables import schedules
from shared.db.tables import chat_messages, chats, feedback, job_pieces
from shared.jobs import IS_EPHEMERAL_CHAT, PIECE_BYTES, Cutoff, Progress
from shared.notes.paths import NoteLocation
from shared.notes.pieces import StoredBytes
from shared.notes.reading import REVISIONS, Revision
from shared.owners import name_of

_PAGE_ROWS = 500
_PAGE_BYTES = 4 * PIECE_BYTES
_NOT_IN_A_FILE_NAME = re.compile(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]')

_message, _parent = chat_messages.c, chat_messages.alias("parent").c
_version = chat_messages.alias("version").c
_LATER_VERSION = exists().where(
    _version.parent_id == _message.parent_id, _version.id > _message.id, _version.deleted_at.is_(None)
)
# Where the active version was made after the cutoff, the newest one before it stands in.
_STANDS_IN = (
    _message.deleted_at.is_(None)
    & _LATER_VERSION.where(_version.is_active, _version.id > bindparam("cutoff"))
    & ~_LATER_VERSION.where(_version.id <= bindparam("cutoff"))
)
_MEMORIES = select(
    func.jsonb_agg(
        func.jsonb_build_object("text", memories.c.text, "created_at", memories.c.created_at), type_=Json
    )
).where(memories.c.forgotten_by.is_(None), ~memories.c.undone)
_MESSAGES = select(
    *(column for column in _message if column.name not in (*layout.LEFT_OUT_OF_MESSAGES, "is_active")),
    (_message.is_active | _STANDS_IN).label("is_active"),
    _message.uid,
    select(_parent.uid).where(_parent.id == _message.parent_id).label("parent_uid"),
    _MEMORIES.where(memories.c.message_id == _message.id).label("memories"),
    *feedback.c["rating", "comment", "rated_at"],
).outerjoin_from(chat_messages, feedback)
_parent_chat = chats.alias("parent_chat").c
# The `ParentRecord` of a sub-agent's chat.
_PARENT = (
    select(
        func.jsonb_build_object(
            "chat",
            func.coalesce(_parent_chat.origin, cast(_parent_chat.uid, Text)),
            "message_created_at",
            _parent.created_at,
            type_=Json,
        )
    )
    .where(_parent.id == chats.c.parent_message_id, _parent_chat.id == _parent.chat_id)
    .label("parent")
)
_MESSAGE_BYTES = (
    func.octet_length(_message.content)
    + func.coalesce(func.octet_length(_message.reasoning), 0)
    + func.coalesce(func.octet_length(cast(_message.tool_calls, Text)), 0)
)


async def export_everything(job: Job) -> None:
    async with job.transaction() as conn:
        await conn.execute(delete(job_pieces).filter_by(job_id=job.id))
        cutoff = job.progress.cutoff or Cutoff(
            message_id=await conn.scalar(select(func.max(_message.id))) or 0,
            note_id=await conn.scalar(select(func.max(notes.c.id))) or 0,
        )
        job.progress = Progress(cutoff=cutoff)
    await _Export(job, cutoff).write()


class _Unsent(RawIOBase):
    """Holds the ZIP's bytes until they are stored. It cannot seek, so `zipfile` never goes back."""

    def __init__(self) -> None:
        self.bytes = bytearray()

    def write(self, data: Any) -> int:
        self.bytes += data
        return len(data)


class _Export:
    def __init__(self, job: Job, cutoff: Cutoff) -> None:
        self._job, self._cutoff, self._unsent, self._size = job, cutoff, _Unsent(), 0
        # Those that the exported messages have. Any other may be of a request that is not to be stored.
        self._attachment_ids: set[UUID] = set()
        self._zip = ZipFile(self._unsent, "w")
        self._now = datetime.now(UTC)

    async def write(self) -> None:
        job, user_id, cutoff = self._job, self._job.user_id, self._cutoff
        root = exists().where(_message.chat_id == chats.c.id, _message.parent_id.is_(None))
        is_old = root.where(_message.id <= cutoff.message_id)
        own_chats = select(chats, _PARENT).where(chats.c.user_id == user_id, is_old, ~IS_EPHEMERAL_CHAT)
        own_notes = select(*notes.c["id", "path", "given_url", "given_title"]).where(
            notes.c.owner == user_id, notes.c.id <= cutoff.note_id
        )
        for query in (own_chats, own_notes):
            [(count,)] = await self._rows(select(func.count()).select_from(query.subquery()))
            job.progress.total += count

        with self._open(layout.MANIFEST) as file:
            manifest = layout.Manifest(layout.FORMAT, layout.VERSION, name_of(user_id), self._now)
            file.write(msgspec.json.encode(manifest))
        async for chat in self._each(own_chats, chats.c.id):
            await self._write_chat(chat)
        job.progress.total += len(self._attachment_ids)
        for attachment_id in sorted(self._attachment_ids):
            await self._write_attachment(attachment_id)
            await self._count_as_done()
        with SpooledTemporaryFile(_PAGE_BYTES) as listed:
            separator = b"\n"
            listed.write(b"[")
            async for note in self._each(own_notes, notes.c.id):
                listed.write(separator + msgspec.json.encode(await self._write_note(note)))
                separator = b",\n"
            listed.write(b"\n]\n")
            await self._copy(layout.NOTES, listed)
        [(given,)] = await self._rows(
            _MEMORIES.where(memories.c.user_id == user_id, memories.c.message_id.is_(None))
        )
        if given:
            with self._open(layout.MEMORIES) as file:
                file.write(msgspec.json.encode(given))
        await self._write_schedules()
        self._zip.close()
        await self._store_pieces(least=1)
        await job.finish(self._size)

    async def _write_schedules(self) -> None:
        origin = func.coalesce(chats.c.origin, cast(chats.c.uid, Text)).label("chat_origin")
        own = select(schedules, origin).where(schedules.c.user_id == self._job.user_id)
        own = own.outerjoin_from(schedules, chats, chats.c.uid == schedules.c.chat_id)
        if rows := await self._rows(own.order_by(schedules.c.created_at)):
            records = msgspec.convert(list(map(_columns_of, rows)), list[layout.ScheduleRecord])
            with self._open(layout.SCHEDULES) as file:
                file.write(msgspec.json.encode(records))

    async def _write_chat(self, row: Row) -> None:
        chat = msgspec.convert(_columns_of(row) | {"id": str(row.uid)}, layout.ChatRecord)
        with SpooledTemporaryFile(_PAGE_BYTES) as text:
            markdown = MarkdownCopy(chat, text)
            with self._open(f"{layout.CHILD_CHATS if chat.parent else layout.CHATS}{chat.id}.json") as file:
                file.write(msgspec.json.encode(chat).removesuffix(b"]}"))
                async for message in self._messages(row.id):
                    file.write((b",\n" if message.parent_id else b"\n") + msgspec.json.encode(message))
                    markdown.add(message)
                    self._job.progress.counts.messages += message.parent_id is not None
                    await self._store_pieces()
                file.write(b"\n]}\n")
            title = _NOT_IN_A_FILE_NAME.sub(" ", chat.title or "Untitled")[:50].strip()
            folder = "markdown/bin" if chat.deleted_at else "markdown"
            folder += "/sub-agents" if chat.parent else ""
            await self._copy(f"{folder}/{chat.created_at:%Y-%m-%d} {title} {chat.id[:8]}.md", text)
        self._job.progress.counts.chats += chat.parent is None

    async def _messages(self, chat_id: int) -> AsyncIterator[layout.MessageRecord]:
        after = 0
        while True:
            later = (_message.chat_id == chat_id) & _message.id.between(after + 1, self._cutoff.message_id)
            sizes = select(_message.id, _MESSAGE_BYTES).where(later).order_by(_message.id).limit(_PAGE_ROWS)
            if not (page := await self._rows(sizes)):
                return
            bytes_before = accumulate((size for _, size in page), initial=0)
            after = max(row.id for row, size in zip(page, bytes_before, strict=False) if size < _PAGE_BYTES)
            whole = _MESSAGES.where(later, _message.id <= after).order_by(_message.id)
            for row in await self._rows(whole.params(cutoff=self._cutoff.message_id)):
                yield await self._record_of(row)
            if len(page) < _PAGE_ROWS and after == page[-1].id:
                return

    async def _record_of(self, row: Row) -> layout.MessageRecord:
        columns = _columns_of(row)
        described = [await self._describe_attachment(each.id) for each in attachments_from(row.attachments)]
        references = {
            "id": str(row.uid),
            "parent_id": row.parent_uid and str(row.parent_uid),
            "session_id": str(row.session_id),
            "feedback": columns if row.rating else None,
            "memories": row.memories or [],
            "attachments": [each for each in described if each],
        }
        return msgspec.convert(columns | references, layout.MessageRecord)

    async def _describe_attachment(self, attachment_id: UUID) -> dict[str, Any] | None:
        described = select(*attachments.c["name", "media_type", "for_model_type", "tokens", "unread"])
        for row in await self._rows(described.where(attachments.c.id == attachment_id)):
            self._attachment_ids.add(attachment_id)
            return _columns_of(row) | {"id": str(attachment_id)} | _files_of(attachment_id, row.name)
        return None

    async def _write_attachment(self, attachment_id: UUID) -> None:
        whole = select(*attachments.c["name", "file", "for_model"]).where(attachments.c.id == attachment_id)
        for row in await self._rows(whole):
            for column, name in _files_of(attachment_id, row.name).items():
                with self._open(name) as file:
                    file.write(getattr(row, column))
                await self._store_pieces()
            self._job.progress.counts.attachments += 1

    async def _write_note(self, note: Row) -> layout.NoteRecord:
        query = REVISIONS.add_columns(note_revisions.c.given_tags).where(notes.c.id == note.id)
        newest_first = await self._rows(query.order_by(note_revisions.c.revision.desc()))
        files: dict[str, str] = {}
        for row in newest_first:
            if not row.deleted and row.sha256 not in files:
                earlier = f"revisions/{note.path}/{row.revision}{PurePosixPath(note.path).suffix}"
                files[row.sha256] = f"notes/{note.path}" if row is newest_first[0] else earlier
                await self._write_revision(files[row.sha256], from_row(row, Revision))
        self._job.progress.counts.notes += 1
        revisions = [
            layout.RevisionRecord(
                author=row.author,
                given_tags=row.given_tags,
                created_at=row.created_at,
                file=None if row.deleted else files[row.sha256],
            )
            for row in reversed(newest_first)
        ]
        return layout.NoteRecord(note.path, revisions, note.given_url, note.given_title)

    async def _write_revision(self, name: str, revision: Revision) -> None:
        stored, start = StoredBytes(NoteLocation(self._job.user_id, revision.path), revision, "file"), 0
        with self._open(name) as file:
            while True:
                async with self._job.db.connection() as conn:
                    piece = await stored.read(conn, start, PIECE_BYTES)
                start += file.write(piece)
                await self._store_pieces()
                if len(piece) < PIECE_BYTES:
                    return

    async def _each(self, query: Select[*tuple[Any, ...]], key: Column[Any]) -> AsyncIterator[Row]:
        """Yields a query's rows, fetched in pages by `key`, and counts each towards the job's progress."""
        page = await self._rows(query.order_by(key).limit(_PAGE_ROWS))
        while page:
            for row in page:
                yield row
                await self._count_as_done()
            page = await self._rows(query.where(key > page[-1].id).order_by(key).limit(_PAGE_ROWS))

    async def _count_as_done(self) -> None:
        self._job.progress.done = min(self._job.progress.done + 1, self._job.progress.total)
        await self._job.report()

    async def _rows(self, query: Select[*tuple[Any, ...]]) -> list[Row]:
        async with self._job.db.connection(seconds=STEP_SECONDS) as conn:
            return list(await conn.execute(query))

    def _open(self, name: str) -> IO[bytes]:
        entry = ZipInfo(name, self._now.timetuple()[:6])
        entry.compress_type, entry.external_attr = ZIP_DEFLATED, 0o644 << 16
        # The size is not known yet, and may be more than a plain ZIP can state.
        return self._zip.open(entry, "w", force_zip64=True)

    async def _copy(self, name: str, source: IO[bytes]) -> None:
        source.seek(0)
        with self._open(name) as file:
            while piece := source.read(PIECE_BYTES):
                file.write(piece)
                await self._store_pieces()

    async def _store_pieces(self, least: int = PIECE_BYTES) -> None:
        unsent = self._unsent.bytes
        while len(unsent) >= least:
            piece = bytes(unsent[:PIECE_BYTES])
            async with self._job.transaction() as conn:
                row = {"job_id": self._job.id, "position": self._size // PIECE_BYTES, "bytes": piece}
                await conn.execute(insert(job_pieces), row)
            del unsent[:PIECE_BYTES]
            self._size += len(piece)


def _files_of(attachment_id: UUID, name: str) -> dict[str, str]:
    """Returns the ZIP paths of an attachment's original file and of its form for models, by column name."""
    return {"file": f"attachments/{attachment_id}/{name}", "for_model": f"for-model/{attachment_id}"}


def _columns_of(row: Row) -> dict[str, Any]:
    """Returns a row as a dict with plain `str` keys, since msgspec rejects SQLAlchemy's subclass."""
    return {str(name): value for name, value in row._asdict().items()}
