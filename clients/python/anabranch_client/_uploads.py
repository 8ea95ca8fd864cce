"""Turns the content of an upload into what httpx sends, without holding a whole file in memory."""

import asyncio
import io
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

Content: TypeAlias = str | bytes | Path | Iterable[bytes]
AsyncContent: TypeAlias = Content | AsyncIterable[bytes]

_CHUNK_BYTES = 2**18


def for_httpx(content: AsyncContent | None, *, is_async: bool) -> tuple[Any, dict[str, str]]:
    """Returns the body and its headers. With a length, the gateway refuses too large a file at once."""
    if content is None or isinstance(content, str | bytes | AsyncIterable):
        return content, {}
    if isinstance(content, bytearray | memoryview):
        return bytes(content), {}
    if isinstance(content, io.TextIOBase):
        raise TypeError('Open the file with the mode "rb", or give its `Path`.')
    headers = {}
    if isinstance(content, Path):
        # A pipe has the size 0.
        if size := content.stat().st_size:
            headers["Content-Length"] = str(size)
        content = _chunks_at(content)
    elif is_async and isinstance(content, io.IOBase):
        content = _chunks_of(cast(BinaryIO, content))
    return _read_in_threads(iter(content)) if is_async else content, headers


def _chunks_at(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from _chunks_of(file)


def _chunks_of(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk


async def _read_in_threads(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk
