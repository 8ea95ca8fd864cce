"""State and helpers shared by all file readers: size and time limits, and warnings about skipped parts."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import webencodings

from shared.errors import Invalid
from shared.notes.content import text_too_large
from shared.notes.encodings import decode

# OCR stops this far into the time limit, so that what has been read by then is not lost.
_SHARE_OF_TIME_FOR_OCR = 0.75
_RANGES_NAMED = 20


@dataclass(slots=True)
class ReadContext:
    """Tracks the limits and the skipped content while one file's text is extracted."""

    max_text_bytes: int
    seconds: float
    started: float = field(default_factory=time.monotonic)
    unread: list[str] = field(default_factory=list)
    """Warnings for the user, each naming a part of the file that is missing from the extracted text."""
    url: str | None = None
    title: str | None = None
    _characters: int = 0

    def count(self, characters: int) -> None:
        """Adds to the count of extracted characters, and raises `TooLarge` once it exceeds the limit."""
        self._characters += characters
        if self._characters > self.max_text_bytes:
            raise text_too_large(self.max_text_bytes)

    def decode(self, file: bytes, declared: webencodings.Encoding | None = None) -> str:
        """Decodes text in its declared encoding, or else in a guessed one, and warns of any doubt."""
        if declared is None:
            text, warning = decode(file)
        else:
            text, warning = webencodings.decode(file, declared)[0], None
            if text.count("\ufffd") > file.count("\ufffd".encode()):
                warning = f"Some characters are not in {declared.name}, which the file declares."
        if warning and warning not in self.unread:
            self.unread.append(warning)
        return text

    def has_time_for_ocr(self) -> bool:
        return time.monotonic() - self.started < _SHARE_OF_TIME_FOR_OCR * self.seconds


def paged(pages: Iterable[str]) -> str:
    """Joins the texts of pages or slides. A form feed ends each, so that a passage's page can be counted."""
    return "".join(page.replace("\f", " ").strip() + "\n\f\n" for page in pages)


def unreadable(cause: str) -> Invalid:
    return Invalid("unreadable", cause)


def numbered(noun: str, numbers: list[int]) -> str:
    """Formats ascending numbers as ranges, as in `page 4` or `pages 1-3, 7`."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][-1] == number - 1:
            ranges[-1][1:] = [number]
        else:
            ranges.append([number])
    named = ", ".join("-".join(map(str, each)) for each in ranges[:_RANGES_NAMED])
    return f"{noun}{'s' * (len(numbers) > 1)} {named}{' and more' * (len(ranges) > _RANGES_NAMED)}"
