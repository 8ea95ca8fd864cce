"""Turns an uploaded file into what is stored of it.

Decoding a large text would hold Python's lock for long and take many times its size, so a child process does
that. It runs this module, reads the file from its input, and writes a line of JSON and then the text.
"""

import asyncio
import hashlib
import sys
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO

import msgspec

from shared.errors import Invalid, TooLarge
from shared.notes.content import Content, Unpacked, unpack
from shared.notes.paths import PLAIN_TYPES, file_type

_CHILD_SECONDS = 60


@dataclass(slots=True)
class _Decoded:
    content: Content
    needs_original: bool


@dataclass(slots=True)
class _Refused:
    is_too_large: bool
    code: str
    message: str
    setting: str | None


async def unpack_on_disk(path: str, file: IO[bytes], text: IO[bytes], max_text_bytes: int) -> Unpacked:
    """Unpacks a file that has just been written. `text` is an empty file to work in."""
    size = file.tell()
    file.seek(0)
    if file_type(path) not in PLAIN_TYPES:
        digest = await asyncio.to_thread(hashlib.file_digest, file, "sha256")  # type: ignore[arg-type]
        file.seek(0)
        return Content(sha256=digest.hexdigest(), size=size, file=None, text=None, tags=[]), {"file": file}
    # Anyone on the machine can see a process's arguments, so they leave out the note's name.
    arguments = ("-P", "-m", __name__, f"note{PurePosixPath(path).suffix}", str(max_text_bytes))
    child = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdin=file, stdout=text)
    try:
        if status := await asyncio.wait_for(child.wait(), _CHILD_SECONDS):
            raise RuntimeError(f"The process that decodes a note ended with status {status}.")
    finally:
        if child.returncode is None:
            child.kill()
    file.seek(0)
    text.seek(0)
    decoded, refused = msgspec.json.decode(text.readline(), type=tuple[_Decoded | None, _Refused | None])
    if refused:
        kind = TooLarge if refused.is_too_large else Invalid
        raise kind(refused.code, refused.message, setting=refused.setting)
    assert decoded
    return decoded.content, {"text": text} | ({"original": file} if decoded.needs_original else {})


def _run_as_child(path: str, max_text_bytes: str) -> None:
    write = sys.stdout.buffer.write
    try:
        content, files = unpack(path, sys.stdin.buffer.read(), int(max_text_bytes))
    except (Invalid, TooLarge) as error:
        refused = _Refused(isinstance(error, TooLarge), error.code, error.message, error.setting)
        write(msgspec.json.encode((None, refused)))
    else:
        write(msgspec.json.encode((_Decoded(replace(content, text=None), bool(files)), None)) + b"\n")
        write((content.text or "").encode())


if __name__ == "__main__":
    _run_as_child(*sys.argv[1:])
