"""Uploads and downloads of files, throttled so that one user cannot take up a gateway's resources."""

import asyncio
import codecs
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Protocol
from urllib.parse import quote

import msgspec
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy.ext.asyncio import AsyncConnection
from starlette.types import Receive, Scope, Send

from gateway.bodies import body_chunks
from gateway.files.unpacking import unpack_on_disk
from shared.db.engine import Database
from shared.errors import OverLimit, files_busy
from shared.fair_queue import FairQueue
from shared.notes.content import Unpacked, unpack
from shared.notes.pieces import PIECE_BYTES, StoredBytes
from shared.settings import Settings

_UPLOAD_BYTES_PER_SECOND = 4 * 2**20
_PIECE_COOLDOWN_SECONDS = 0.01

_queue = partial(FairQueue, wait_seconds=60, busy=files_busy)


class Stored(Protocol):
    """A file in Postgres that can be read one byte range at a time."""

    async def size(self, conn: AsyncConnection) -> int: ...

    async def read(self, conn: AsyncConnection, start: int, length: int) -> bytes: ...


def _limit(what: str, most: int, setting: str) -> FairQueue:
    """Returns a queue that rejects a user's transfer at once while `most` of theirs are under way."""
    message = f"You have {most} large {what} under way. Try again when one of them has ended."
    busy = partial(OverLimit, "transfer_limit", message, retry_after=1, setting=setting)
    return FairQueue(per_user=most, wait_seconds=0, busy=busy)


class Transfers:
    """Throttles file transfers. Files over `PIECE_BYTES` are streamed, and count against user limits."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self._settings, self._db = settings, db
        self._uploads = _limit("uploads", settings.user_note_uploads, "ANABRANCH_USER_NOTE_UPLOADS")
        self._downloads = _limit("downloads", settings.user_note_downloads, "ANABRANCH_USER_NOTE_DOWNLOADS")
        self._receiving = _queue(per_user=2)
        self._reading = _queue(per_user=1)
        self._pacing = _queue(per_user=1)
        self._storing = _queue(2, per_tenant=2)
        self.changes = _queue(per_user=1)
        # These are for attachments: reading one, scaling an image, and decoding a `data:` URL.
        self.preparing = _queue(per_user=1)
        self.scaling = _queue(2, per_tenant=1)
        self.decoding = _queue(2, per_tenant=1)

    @asynccontextmanager
    async def upload(self, user_id: str, path: str, request: Request) -> AsyncIterator[Unpacked]:
        """Receives a note's file, and yields its content once the user's earlier note changes are done."""
        max_text_bytes = self._settings.max_note_text_bytes
        chunks = body_chunks(request, self._settings.max_note_bytes, "a note", "ANABRANCH_MAX_NOTE_BYTES")
        start = bytearray()
        async for chunk in chunks:
            start += chunk
            if len(start) > PIECE_BYTES:
                break
        else:
            async with self.changes.slot(user_id):
                yield await asyncio.to_thread(unpack, path, bytes(start), max_text_bytes)
            return
        async with self.on_disk(user_id, chunks, start) as file, self.storing(user_id, file.tell()):
            with TemporaryFile() as text:
                yield await unpack_on_disk(path, file, text, max_text_bytes)

    @asynccontextmanager
    async def on_disk(
        self, user_id: str, chunks: AsyncIterator[bytes], start: bytes | bytearray = b""
    ) -> AsyncIterator[IO[bytes]]:
        """Writes `start` and then the rest of a request's body to a temporary file, and yields the file."""
        async with self._uploads.slot(user_id), self._receiving.slot(user_id):
            with TemporaryFile() as file:
                await asyncio.to_thread(file.write, start)
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
                yield file

    @asynccontextmanager
    async def storing(self, user_id: str, size: int) -> AsyncIterator[None]:
        """Waits until the user may write a file of this size to Postgres."""
        # Everyone's commits wait while Postgres logs a large file, so that must stay rare.
        cooldown_seconds = size / _UPLOAD_BYTES_PER_SECOND
        async with (
            self._pacing.slot(user_id, cooldown_seconds),
            self.changes.slot(user_id),
            self._storing.slot(user_id),
        ):
            yield

    async def json_with_text(self, user_id: str, text: StoredBytes) -> Response:
        """Returns a JSON response with the fields of a note or revision, and its `text` streamed last."""
        size = await self._size(text)

        async def json() -> AsyncIterator[bytes]:
            decoder = codecs.getincrementaldecoder("utf-8")()
            yield msgspec.json.encode(text.revision)[:-1] + b',"text":"'
            async for piece in self._pieces(user_id, text, size):
                yield msgspec.json.encode(decoder.decode(piece))[1:-1]
            yield b'"}'

        return await self._download(user_id, json(), size, {"Content-Type": "application/json"})

    async def file(
        self, user_id: str, file: Stored, path: str, media_type: str = "application/octet-stream"
    ) -> Response:
        """Returns a download response for the file, which a browser saves and never shows or runs."""
        size, name = await self._size(file), PurePosixPath(path).name
        headers = {
            "Content-Type": media_type,
            "Content-Length": str(size),
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
            "Content-Security-Policy": "sandbox; default-src 'none'",
            "X-Content-Type-Options": "nosniff",
        }
        return await self._download(user_id, self._pieces(user_id, file, size), size, headers)

    async def _download(
        self, user_id: str, body: AsyncIterator[bytes], size: int, headers: dict[str, str]
    ) -> Response:
        if size <= PIECE_BYTES:
            return Response(b"".join([piece async for piece in body]), headers=headers)
        return _CountedStream(body, headers, self._downloads.slot(user_id))

    async def _size(self, stored: Stored) -> int:
        async with self._db.connection() as conn:
            return await stored.size(conn)

    async def _pieces(self, user_id: str, stored: Stored, size: int) -> AsyncIterator[bytes]:
        # Without a pause between pieces, one user's large downloads would keep the gateway busy.
        cooldown_seconds = _PIECE_COOLDOWN_SECONDS if size > PIECE_BYTES else 0

        async def read(start: int) -> bytes:
            async with self._reading.slot(user_id, cooldown_seconds), self._db.connection() as conn:
                return await stored.read(conn, start, PIECE_BYTES)

        for start in range(0, size, PIECE_BYTES):
            # A client that hangs up cancels this, and a cancelled query would cost the pool its connection.
            yield await asyncio.shield(read(start))


class _CountedStream(StreamingResponse):
    """A streaming response that holds one of its user's download slots while it is being sent."""

    def __init__(
        self, body: AsyncIterator[bytes], headers: dict[str, str], slot: AbstractAsyncContextManager[None]
    ) -> None:
        super().__init__(body, headers=headers)
        self._slot = slot

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._slot:
            await super().__call__(scope, receive, send)
