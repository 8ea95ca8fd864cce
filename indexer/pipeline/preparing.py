"""Runs the `read` and `chunk` tasks in child processes, so that a bad file fails only its own note."""

import asyncio
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO
from uuid import UUID

import structlog
from sqlalchemy import LargeBinary, func, literal, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from indexer.files.chunking import paged_chunks
from indexer.files.readers import read_file_at
from indexer.pipeline.announcing import announce_settled
from indexer.pipeline.editions import add_edition
from indexer.pipeline.queue import TaskBatch
from indexer.reader import ReaderProcess
from shared.db.engine import Database
from shared.db.note_tables import note_chunks, note_owners, note_revisions, notes
from shared.errors import Invalid, TooLarge
from shared.notes.links import link_in, usable_title, usable_url
from shared.notes.paths import MARKDOWN_TYPES, file_type
from shared.notes.reading import WITH_CURRENT_REVISION
from shared.notes.tasks import set_tasks
from shared.notes.writing import charge
from shared.settings import Settings
from shared.settings.base import MIB

log = structlog.get_logger()

_STORE_SECONDS = 120

_CURRENT_REVISION = select(notes.c.path, note_revisions.c.id).select_from(WITH_CURRENT_REVISION)


class Preparer:
    """Reads a note's file, or cuts its text into chunks, one note at a time."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self._settings = settings
        self._db = db
        self._reader = ReaderProcess(
            settings.note_read_memory_bytes, settings.note_read_seconds, "ANABRANCH_NOTE_READ_SECONDS"
        )

    async def read(self, batch: TaskBatch) -> None:
        """Extracts and stores the text of the note's file, and queues the note's `chunk` task."""
        (note_id,) = batch.ids
        text_bytes = (note_revisions.c.stored_bytes - note_revisions.c.size).label("text_bytes")
        file_bytes = func.octet_length(note_revisions.c.file).label("file_bytes")
        query = _CURRENT_REVISION.add_columns(file_bytes, text_bytes).where(notes.c.id == note_id)
        async with self._db.connection() as conn:
            revision = (await conn.execute(query)).first()
        if revision is None or revision.file_bytes is None:
            await self._skip(batch)
            return
        try:
            limits = self._settings.max_note_text_bytes, self._settings.note_read_seconds
            with NamedTemporaryFile() as copy:
                if not await self._copy_file(revision.id, revision.file_bytes, copy):
                    await self._skip(batch)
                    return
                found = await self._reader.call(read_file_at, revision.path, Path(copy.name), *limits)
            size = len(found.text.encode())
            async with self._db.transaction(seconds=_STORE_SECONDS) as conn:
                await _lock_owner(conn, batch.owner)
                if await batch.finish(conn):
                    quota = self._settings.user_note_bytes
                    await charge(conn, batch.owner, size - revision.text_bytes, quota)
                    await conn.execute(
                        update(note_revisions)
                        .where(note_revisions.c.id == revision.id)
                        .values(
                            text=found.text,
                            unread=found.unread,
                            url=usable_url(found.url),
                            title=usable_title(found.title),
                            stored_bytes=note_revisions.c.size + size,
                        )
                    )
                    task = select(literal("chunk"), literal(note_id), notes.c.id, notes.c.owner)
                    await conn.execute(set_tasks(task.where(notes.c.id == note_id)))
        except (Invalid, TooLarge) as error:
            setting = f" ({error.setting})" if error.setting else ""
            await self._give_up(batch, revision.id, error.message + setting)

    async def chunk(self, batch: TaskBatch) -> None:
        """Cuts the note's text into chunks, and stores them as its next edition."""
        (note_id,) = batch.ids
        current = _CURRENT_REVISION.where(notes.c.id == note_id)
        async with self._db.connection() as conn:
            revision = (
                await conn.execute(
                    current.add_columns(notes.c.edition, *note_revisions.c["text", "url", "title"])
                )
            ).first()
        if revision is None or revision.text is None:
            await self._skip(batch)
            return
        try:
            chunks = await self._reader.call(
                paged_chunks, file_type(revision.path), revision.text, self._settings.chunk_tokens
            )
        except Invalid as error:
            await self._give_up(batch, revision.id, error.message)
            return
        lacks_link = revision.edition > 0 and not (revision.url or revision.title)
        if lacks_link and file_type(revision.path) in MARKDOWN_TYPES:
            await self._store_link(revision.id, revision.text)
        async with self._db.transaction(seconds=_STORE_SECONDS) as conn:
            if not await batch.finish(conn):
                return
            now = (await conn.execute(current.add_columns(notes.c.edition))).one()
            # A newer upload queues `read`, not `chunk`, so holding the claim does not prove this is current.
            if now.id == revision.id:
                stale_seconds = self._settings.stale_chunk_seconds
                await add_edition(conn, note_id, chunks, stale_seconds, is_first=now.edition == 0)
            await announce_settled(conn, [note_id])

    async def close(self) -> None:
        await self._reader.close()

    async def _store_link(self, revision_id: UUID, markdown: str) -> None:
        """Stores the `url` and `title` of the front matter, which release 0.2.0 and earlier left unread."""
        url, title = await asyncio.to_thread(link_in, markdown)
        if not (url or title):
            return
        async with self._db.connection(seconds=_STORE_SECONDS) as conn:
            await conn.execute(update(note_revisions).filter_by(id=revision_id).values(url=url, title=title))

    async def _copy_file(self, revision_id: UUID, size: int, copy: IO[bytes]) -> bool:
        """Streams a revision's file from Postgres into `copy`. Returns False if the file no longer exists."""
        for start in range(0, size, MIB):
            piece = func.substr(note_revisions.c.file, start + 1, MIB, type_=LargeBinary)
            async with self._db.connection() as conn:
                data = await conn.scalar(select(piece).where(note_revisions.c.id == revision_id))
            if data is None:
                return False
            await asyncio.to_thread(copy.write, data)
        await asyncio.to_thread(copy.flush)
        return True

    async def _skip(self, batch: TaskBatch) -> None:
        """Finishes, without doing it, a task whose note was deleted or replaced after the task was queued."""
        async with self._db.transaction() as conn:
            if await batch.finish(conn):
                await announce_settled(conn, batch.note_ids)

    async def _give_up(self, batch: TaskBatch, revision_id: UUID, cause: str) -> None:
        """Marks the note as failed. Its existing chunks, from an earlier successful read, stay searchable."""
        (note_id,) = batch.ids
        newest_chunks = (
            select(note_chunks.c.revision)
            .where(note_chunks.c.note_id == notes.c.id, note_chunks.c.edition == notes.c.edition)
            .limit(1)
            .scalar_subquery()
        )
        query = _CURRENT_REVISION.add_columns(notes.c.revision, newest_chunks.label("indexed_revision"))
        async with self._db.transaction(seconds=_STORE_SECONDS) as conn:
            if not await batch.finish(conn):
                return
            now = (await conn.execute(query.where(notes.c.id == note_id))).one()
            if now.id != revision_id:
                return
            if now.indexed_revision not in (None, now.revision):
                cause += f" Search still finds revision {now.indexed_revision}."
            await conn.execute(update(notes).where(notes.c.id == note_id).values(error=cause))
            await announce_settled(conn, [note_id])
        log.info("note_failed", note_id=note_id)


async def _lock_owner(conn: AsyncConnection, owner: str) -> None:
    """Locks the owner's `note_owners` row. Unlike `lock_owner`, this does not recreate an erased owner's."""
    await conn.execute(
        select(note_owners.c.owner).where(note_owners.c.owner == owner).with_for_update(key_share=True)
    )
