"""Decodes an uploaded file into the text, hash and tags that are stored for a note."""

import hashlib
import io
from dataclasses import dataclass, field, replace
from typing import IO, Self

import chardet

from shared.errors import Invalid, TooLarge
from shared.notes.paths import PLAIN_TYPES, file_type
from shared.notes.tags import checked_tags, distinct_tags, tags_in
from shared.text import clean

# Given rarer code pages too, the detector takes short Western text for them. One such is Baltic Windows-1257,
# so ISO 8859-13, which has the same letters, stands in for it.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5", "cp932", "euc-jp", "iso2022-jp", "cp949", "cp874"),
    *(f"cp{number}" for number in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 1258)),
    *("iso8859-2", "iso8859-13", "koi8-r", "koi8-u", "cp866"),
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    sha256: str
    size: int
    file: bytes | None
    text: str | None
    tags: list[str]
    given_tags: list[str] = field(default_factory=list)

    def with_given_tags(self, given: list[str]) -> Self:
        return replace(self, given_tags=checked_tags(given), tags=distinct_tags([*self.tags, *given]))


@dataclass(frozen=True, slots=True)
class FileText:
    text: str
    unread: str | None
    """Which parts of the file are not in the text, and why, in sentences for the user."""
    url: str | None = None
    """A web page's canonical link, as the page gives it."""
    title: str | None = None


# The content, and the values that are in files instead, by their columns.
Unpacked = tuple[Content, dict[str, IO[bytes]]]


def unpack(path: str, file: bytes, max_text_bytes: int) -> Unpacked:
    """Returns a file's `Content`, plus the original bytes if its decoded text does not reproduce them."""
    content = content_of(path, file, max_text_bytes)
    is_reproduced = content.text is None or content.text.encode() == file
    return content, {} if is_reproduced else {"original": io.BytesIO(file)}


def content_of(path: str, file: bytes, max_text_bytes: int) -> Content:
    """Hashes a file and, if it is plain text, decodes it and finds its tags. Slow: call it in a thread."""
    kind = file_type(path)
    text = checked_text(decode(file), max_text_bytes) if kind in PLAIN_TYPES else None
    own_tags = tags_in(text) if text and kind in ("markdown", "mdx") else []
    return Content(
        sha256=hashlib.sha256(file).hexdigest(),
        size=len(file),
        file=file if text is None else None,
        text=text,
        tags=own_tags,
    )


def decode(file: bytes) -> str:
    """Decodes a file to text, detecting its encoding."""
    found = chardet.detect(file, max_bytes=len(file) + 1, include_encodings=_ENCODINGS, compat_names=False)
    try:
        # It names no encoding for a file with control characters, which may still be UTF-8.
        return file.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise Invalid("unreadable", "The file is damaged, or is not text.") from None


def checked_text(text: str, max_bytes: int) -> str:
    text = clean(text.removeprefix("\ufeff")).replace("\r\n", "\n").replace("\r", "\n")
    if len(text.encode()) > max_bytes:
        raise text_too_large(max_bytes)
    return text


def text_too_large(max_bytes: int) -> TooLarge:
    return TooLarge(
        "too_large",
        f"The note's text is over the limit of {max_bytes:,} bytes. Split the file.",
        setting="ANABRANCH_MAX_NOTE_TEXT_BYTES",
    )
