"""The `read` and `chunk` tasks. A file that hangs, swells or crashes its child process fails alone."""

from collections.abc import Callable
from uuid import UUID

import structlog
from sqlalchemy import text

from indexer.child import Arguments, Child, ChildDied, ChildError, ChildTimedOut, Result
from indexer.files.chunking import cut_into_chunks
from indexer.files.readers import read_file
from indexer.pipeline.editions import add_edition
from indexer.pipeline.queue import Batch
from shared.db.engine import Database
from shared.errors import Invalid, TooLarge
from shared.notes.paths import file_type
from shared.notes.reading import CURRENT
from shared.notes.tasks import AGAIN_IF_THERE, unindex
from shared.notes.writing import charge
from shared.settings import Settings

log = structlog.get_logger()

_STORE_SECONDS = 120

_THE_NOTE = f"{CURRENT} WHERE n.id = :id"
_FILE = text(f"SELECT n.path, r.id, r.file, r.stored_bytes - r.size AS text_bytes FROM {_THE_NOTE}")
_TEXT = text(f"SELECT n.path, r.id, r.text FROM {_THE_NOTE}")
_NOW = text(f"""
    SELECT r.id, n.edition, EXISTS (
        SELECT FROM note_chunks WHERE (note_id, edition, revision) = (n.id, n.served_edition, n.revision)
    ) AS is_served
    FROM {_THE_NOTE}
""")
_MARK_FAILED = text("UPDATE notes SET error = :error WHERE id = :id")
# Unlike a writer's lock, this does not bring back the row of an owner who has been erased.
_LOCK_OWNER = text("SELECT FROM note_owners WHERE owner = :owner FOR NO KEY UPDATE")
_SAVE_TEXT = text(f"""
    WITH saved AS (
        UPDATE note_revisions SET text = :text, stored_bytes = size + :bytes WHERE id = :revision_id
    )
    INSERT INTO note_tasks (kind, subject_id, note_id, owner) VALUES ('chunk', :id, :id, :owner)
    {AGAIN_IF_THERE}
""")


class Preparer:
    """Takes one note at a time."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self._settings = settings
        self._db = db
        self._child = Child(settings.note_read_memory_bytes)

    async def read(self, batch: Batch) -> None:
        (note_id,) = batch.ids
        async with self._db.connection() as conn:
            note = (await conn.execute(_FILE, {"id": note_id})).first()
        if note is None or note.file is None:
            await self._skip(batch)
            return
        try:
            found = await self._call(
                read_file, file_type(note.path), note.file, self._settings.max_note_text_bytes
            )
            size = len(found.encode())
            async with self._db.transaction(seconds=_STORE_SECONDS) as conn:
                await conn.execute(_LOCK_OWNER, {"owner": batch.owner})
                if await batch.finish(conn):
                    await charge(conn, batch.owner, size - note.text_bytes, self._settings.user_note_bytes)
                    values = {"id": note_id, "owner": batch.owner, "revision_id": note.id}
                    await conn.execute(_SAVE_TEXT, values | {"text": found, "bytes": size})
        except (Invalid, TooLarge) as refusal:
            await self._give_up(batch, note.id, refusal.message)

    async def chunk(self, batch: Batch) -> None:
        (note_id,) = batch.ids
        async with self._db.connection() as conn:
            note = (await conn.execute(_TEXT, {"id": note_id})).first()
        if note is None or note.text is None:
            await self._skip(batch)
            return
        try:
            chunks = await self._call(
                cut_into_chunks, file_type(note.path), note.text, self._settings.chunk_tokens
            )
        except Invalid as refusal:
            await self._give_up(batch, note.id, refusal.message)
            return
        async with self._db.transaction(seconds=_STORE_SECONDS) as conn:
            if not await batch.finish(conn):
                return
            now = (await conn.execute(_NOW, {"id": note_id})).one()
            # A newer file sets `read` again, not this task, so the claim alone does not show it.
            if now.id == note.id:
                stale_seconds = self._settings.stale_chunk_seconds
                await add_edition(conn, note_id, chunks, stale_seconds, is_first=now.edition == 0)

    async def close(self) -> None:
        await self._child.close()

    async def _call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        seconds = self._settings.note_read_seconds
        try:
            try:
                return await self._child.call(function, *arguments, seconds=seconds)
            except ChildDied:
                # Once, since something other than this file may have killed it.
                return await self._child.call(function, *arguments, seconds=seconds)
        except ChildError as error:
            await self._child.close()
            raise Invalid("unreadable", self._cause(error)) from error

    def _cause(self, error: ChildError) -> str:
        if isinstance(error, ChildTimedOut):
            seconds = self._settings.note_read_seconds
            return f"Reading the file took over {seconds:g} s (ANABRANCH_NOTE_READ_SECONDS). Split it."
        if isinstance(error, ChildDied) or str(error) == "MemoryError":
            return "The file crashed its reader or took too much memory (ANABRANCH_NOTE_READ_MEMORY_BYTES)."
        return f"The file is damaged, or is not of the type that its name says ({error})."

    async def _skip(self, batch: Batch) -> None:
        """The note has been deleted or replaced since the task was set."""
        async with self._db.transaction() as conn:
            await batch.finish(conn)

    async def _give_up(self, batch: Batch, revision_id: UUID, cause: str) -> None:
        (note_id,) = batch.ids
        async with self._db.transaction(seconds=_STORE_SECONDS) as conn:
            if not await batch.finish(conn):
                return
            log.info("note_failed", note_id=note_id)
            now = (await conn.execute(_NOW, {"id": note_id})).one()
            # A failed rebuild leaves the chunks that were made of the same revision.
            if now.id == revision_id and now.is_served:
                await conn.execute(_MARK_FAILED, {"id": note_id, "error": cause})
            elif now.id == revision_id:
                await unindex(conn, [note_id], cause)
