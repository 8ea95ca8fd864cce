"""Converts a note's uploaded file into what is stored: its hash, and its text or raw bytes.

Decoding a large text would hold the GIL for long and take many times its size, so a child process does
that. It reads the file from its standard input, and writes the text to its standard output.
"""

import asyncio
import hashlib
import sys
from dataclasses import replace
from typing import IO

from shared.notes.content import Content, Unpacked, unpack
from shared.notes.paths import PLAIN_TYPES, file_type
from shared.process import Caps, Child


async def unpack_on_disk(path: str, file: IO[bytes], text: IO[bytes], max_text_bytes: int) -> Unpacked:
    """Returns the content of an upload in `file`. `text` is an empty file that receives decoded text."""
    size = file.tell()
    file.seek(0)
    if file_type(path) not in PLAIN_TYPES:
        digest = await asyncio.to_thread(hashlib.file_digest, file, "sha256")  # type: ignore[arg-type]
        file.seek(0)
        return Content(sha256=digest.hexdigest(), size=size, file=None, text=None, tags=[]), {"file": file}
    async with Child(Caps(seconds=60), stdin=file, stdout=text) as child:
        content, needs_original = await child.call(_decode_stdin, path, max_text_bytes)
    file.seek(0)
    text.seek(0)
    return content, {"text": text} | ({"original": file} if needs_original else {})


def _decode_stdin(path: str, max_text_bytes: int) -> tuple[Content, bool]:
    """Decodes stdin to stdout. Returns the metadata, and whether the original file must be stored too."""
    content, files = unpack(path, sys.stdin.buffer.read(), max_text_bytes)
    sys.stdout.buffer.write((content.text or "").encode())
    sys.stdout.buffer.flush()
    return replace(content, text=None), bool(files)
