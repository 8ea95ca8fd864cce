"""Sends a request's images in pieces, so that a worker never holds one whole.

A `StoredImage` has a random marker as its `data`. Each API writes its JSON with the marker where the image
goes, and `with_images` replaces the marker by the image as the body is sent.
"""

import re
import secrets
from base64 import b64encode
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol
from uuid import UUID

from shared.chats import Attachment, Message

# Multiples of 3, so that their base64 has no padding and can be joined.
_PIECE_BYTES = 3 * 2**16
_MARKER_BYTES = 24


class ImageSource(Protocol):
    """Reads one user's images."""

    def sending(self) -> AbstractAsyncContextManager[None]:
        """Waits until the user may send a request that has images."""

    async def read(self, image_id: UUID, start: int, length: int) -> bytes: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredImage(Attachment):
    """An image in a model request whose `size` bytes are still in the database."""

    source: ImageSource = field(repr=False, compare=False)
    data: bytes = field(default_factory=lambda: secrets.token_bytes(_MARKER_BYTES), repr=False)


class StreamedBody:
    """A request body that reads its images as it is iterated."""

    def __init__(self, json: bytes, images: Sequence[StoredImage], slot: AsyncExitStack) -> None:
        by_marker = {image.base64().encode(): image for image in images}
        pieces = re.split(b"(" + b"|".join(map(re.escape, by_marker)) + b")", json)
        self._parts = [by_marker.get(piece, piece) for piece in pieces]
        self._slot = slot
        self.length = sum(len(p) if isinstance(p, bytes) else (p.size + 2) // 3 * 4 for p in self._parts)
        self.read_error: Exception | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
                continue
            for start in range(0, part.size, _PIECE_BYTES):
                try:
                    piece = await part.source.read(part.id, start, _PIECE_BYTES)
                except Exception as error:
                    self.read_error = error
                    raise
                yield b64encode(piece)
        # The model may be silent for long now, and the next request need not wait for that.
        await self._slot.aclose()


Body = bytes | StreamedBody


@asynccontextmanager
async def with_images(json: bytes, messages: Sequence[Message]) -> AsyncIterator[Body]:
    """Yields the request body with its images streamed in. If any, it first waits for the user's slot."""
    images = [part for message in messages for part in message.parts if isinstance(part, StoredImage)]
    if not images:
        yield json
        return
    async with AsyncExitStack() as slot:
        await slot.enter_async_context(images[0].source.sending())
        body = StreamedBody(json, images, slot)
        try:
            yield body
        except Exception:
            # The HTTP client reports a failed read as a broken connection, which would blame the provider.
            if body.read_error:
                raise body.read_error from None
            raise
