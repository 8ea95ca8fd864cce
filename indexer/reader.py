"""Runs text extraction in a child process, and turns its failures into messages for the file's owner."""

import asyncio
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from tempfile import NamedTemporaryFile

import structlog

from indexer.files.readers import read_file_at
from shared.errors import Invalid, TooLarge, Unavailable
from shared.notes.content import FileText
from shared.notes.indexer_client import READ_SECONDS, READ_WAIT_SECONDS
from shared.process import Arguments, Caps, Child, ChildDied, ChildError, ChildTimedOut, Result
from shared.settings import Settings

log = structlog.get_logger()

_ATTACHMENT_READERS = 2


def import_caps(seconds: float, memory_bytes: int = 0) -> Caps:
    """Returns resource limits for an indexing child process, which has low priority and exits when idle."""
    return Caps(memory_bytes, seconds=seconds, idle_seconds=30, niceness=5)


class ReaderProcess:
    def __init__(self, memory_bytes: int, seconds: float, seconds_setting: str | None = None) -> None:
        self._child = Child(import_caps(seconds, memory_bytes))
        self.seconds = seconds
        self._seconds_setting = f" ({seconds_setting})" if seconds_setting else ""

    async def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Calls the function in the child. Whatever goes wrong there is raised as an `Invalid`."""
        try:
            try:
                return await self._child.call(function, *arguments)
            except ChildDied:
                # A fresh child gets one more try, since the cause may have been an earlier file.
                return await self._child.call(function, *arguments)
        except TooLarge as error:
            raise Invalid(error.code, error.message, setting=error.setting) from None
        except ChildError as error:
            await self._child.close()
            raise Invalid("unreadable", self._cause(error)) from error

    async def close(self) -> None:
        await self._child.close()

    def _cause(self, error: ChildError) -> str:
        if isinstance(error, ChildTimedOut):
            return f"Reading the file took over {self.seconds:g} s{self._seconds_setting}. Split it."
        if isinstance(error, ChildDied):
            return "The file crashed its reader or took too much memory (ANABRANCH_NOTE_READ_MEMORY_BYTES)."
        log.info("file_unreadable", cause=str(error))
        return "The file is damaged, or is not of the type that its name says."


class AttachmentReaders:
    """Extracts attachments' text in its own processes, so that users never wait behind note indexing."""

    def __init__(self, settings: Settings) -> None:
        self._max_text_bytes = settings.max_note_text_bytes
        seconds = min(settings.note_read_seconds, READ_SECONDS)
        self._readers = [
            ReaderProcess(settings.note_read_memory_bytes, seconds) for _ in range(_ATTACHMENT_READERS)
        ]
        # Last in, first out, so that the second process starts only when the first is busy.
        self._idle = asyncio.LifoQueue[ReaderProcess]()
        for reader in self._readers:
            self._idle.put_nowait(reader)

    async def read(self, name: str, chunks: AsyncIterator[bytes]) -> FileText:
        """Receives a file to disk and reads it. Raises `Invalid` if it cannot be read."""
        with NamedTemporaryFile() as copy:
            try:
                async with asyncio.timeout(READ_WAIT_SECONDS):
                    async for chunk in chunks:
                        await asyncio.to_thread(copy.write, chunk)
                    await asyncio.to_thread(copy.flush)
                    reader = await self._idle.get()
            except TimeoutError:
                raise Unavailable("The reader of files") from None
            try:
                limits = self._max_text_bytes, reader.seconds
                return await reader.call(read_file_at, name, Path(copy.name), *limits)
            finally:
                self._idle.put_nowait(reader)

    async def close(self) -> None:
        for reader in self._readers:
            await reader.close()
