"""Decodes an uploaded file into the text, hash and tags that are stored for a note."""

import hashlib
import io
from dataclasses import dataclass, field, replace
from typing import IO, Self

from shared.errors import TooLarge
from shared.notes.encodings import decode
from shared.notes.links import link_in
from shared.notes.paths import MARKDOWN_TYPES, PLAIN_TYPES, file_type
from shared.notes.tags import checked_tags, distinct_tags, tags_in
from shared.sizes import readable_size
from shared.text import clean


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    sha256: str
    size: int
    file: bytes | None
    text: str | None
    unread: str | None = None
    tags: list[str]
    given_tags: list[str] = field(default_factory=list)
    url: str | None = None
    title: str | None = None

    def with_given_tags(self, given: list[str]) -> Self:
        return replace(self, given_tags=checked_tags(given), tags=distinct_tags([*self.tags, *given]))


@dataclass(frozen=True, slots=True)
class FileText:
    text: str
    unread: str | None
    """Which parts of the file are missing from the text or in doubt, and why, in sentences for the user."""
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
    text, unread = decode(file) if kind in PLAIN_TYPES else (None, None)
    text = text and checked_text(text, max_text_bytes)
    markdown = text if text and kind in MARKDOWN_TYPES else ""
    url, title = link_in(markdown)
    return Content(
        sha256=hashlib.sha256(file).hexdigest(),
        size=len(file),
        file=file if text is None else None,
        text=text,
        unread=unread,
        tags=tags_in(markdown),
        url=url,
        title=title,
    )


def checked_text(text: str, max_bytes: int) -> str:
    text = clean(text.removeprefix("\ufeff")).replace("\r\n", "\n").replace("\r", "\n")
    if len(text.encode()) > max_bytes:
        raise text_too_large(max_bytes)
    return text


def text_too_large(max_bytes: int) -> TooLarge:
    return TooLarge(
        "too_large",
        f"The note's text is over the limit of {readable_size(max_bytes)}. Split the file.",
        setting="ANABRANCH_MAX_NOTE_TEXT_BYTES",
    )
