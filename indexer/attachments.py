"""Reads the documents that are attached to questions. Their senders wait, so none queues behind notes."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import NamedTemporaryFile

from indexer.files.readers import read_file_at
from indexer.reader import Reader
from shared.errors import Unavailable
from shared.notes.content import FileText
from shared.notes.indexer_client import READ_SECONDS, READ_WAIT_SECONDS
from shared.settings import Settings

_READERS = 2


class AttachmentReaders:
    def __init__(self, settings: Settings) -> None:
        self._max_text_bytes = settings.max_note_text_bytes
        seconds = min(settings.note_read_seconds, READ_SECONDS)
        self._readers = [Reader(settings.note_read_memory_bytes, seconds) for _ in range(_READERS)]
        # Last in, first out, so that the second process starts only when the first is busy.
        self._idle = asyncio.LifoQueue[Reader]()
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
