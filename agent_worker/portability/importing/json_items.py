"""Reads the items of a JSON array one at a time, so that a file of any size takes the memory of one item."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from io import TextIOWrapper
from typing import IO, Any

import ijson

from shared.errors import Invalid, TooLarge
from shared.sizes import readable_size

_CHUNK_CHARACTERS = 256 * 1024
# About what Python needs for one value, apart from its text.
_BYTES_PER_VALUE = 64
_MAX_DEPTH = 200
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

# Only the group is replaced. An escaped backslash and a whole surrogate pair are matched to get past them.
_ESCAPE = re.compile(rb"\\(?:\\|u(?i:d[89ab]..)\\u(?i:d[c-f]..)|(u0000|u(?i:d[89a-f][0-9a-f]{2})))")
_LONGEST_ESCAPE = 12


@dataclass(slots=True)
class Item:
    value: Any
    # An estimate of the memory that the whole item takes.
    size: int
    # If false, `value` has only the item's beginning.
    is_whole: bool


def json_items(file: IO[bytes], max_bytes: int) -> Iterator[Item]:
    """Yields the items of the file's JSON array, or the file's single value if it is not an array."""
    text = _StorableText(file, max_bytes)
    builder, size, depth, top = ijson.ObjectBuilder(), 0, 0, None
    try:
        for event, value in ijson.basic_parse(text):
            text.bytes_in_one_value = 0
            depth += _NESTING.get(event, 0)
            if top is None:
                top = int(event == "start_array")
                if top:
                    continue
            size += _BYTES_PER_VALUE + len(value) if type(value) is str else _BYTES_PER_VALUE
            if depth > top + _MAX_DEPTH:
                raise Invalid("too_deep", f"The JSON nests more than {_MAX_DEPTH} deep, as no export does.")
            if size <= max_bytes and depth >= top:
                builder.event(event, float(value) if type(value) is Decimal else value)
            if depth == top:
                yield Item(getattr(builder, "value", None), size, is_whole=size <= max_bytes)
                builder, size = ijson.ObjectBuilder(), 0
    except UnicodeDecodeError:
        message = "The file is not a ZIP, or JSON in UTF-8. Import it as it was downloaded."
        raise Invalid("invalid_json", message) from None
    except (ijson.JSONError, ValueError, ArithmeticError):
        # The parser's own message quotes the file.
        message = "The file is not a ZIP or JSON, or it is damaged or cut short. Download it again."
        raise Invalid("invalid_json", message) from None


class _StorableText:
    """Wraps a UTF-8 file to filter out JSON escapes of NUL and lone surrogates, which Postgres rejects."""

    def __init__(self, file: IO[bytes], max_bytes: int) -> None:
        self._text = TextIOWrapper(file, "utf-8-sig", newline="")
        self._max_bytes, self._held_back = max_bytes, b""
        self.bytes_in_one_value = 0

    def read(self, size: int) -> bytes:
        # The parser reads nothing at first, to learn the type.
        if size == 0:
            return b""
        if self.bytes_in_one_value > self._max_bytes:
            message = f"A single text in the file has more than {readable_size(self._max_bytes)}."
            raise TooLarge("too_large", message, setting="ANABRANCH_MAX_IMPORT_CHAT_BYTES")
        more = self._text.read(_CHUNK_CHARACTERS)
        data = self._held_back + more.encode()
        # An escape that begins near the end may go on in the next chunk.
        end = certain = len(data) - (_LONGEST_ESCAPE if len(more) == _CHUNK_CHARACTERS else 0)
        mended = bytearray(data)
        for escape in _ESCAPE.finditer(data):
            if escape.start() < certain:
                end = max(end, escape.end())
                if escape[1]:
                    mended[escape.start() : escape.end()] = rb"\ufffd"
        self._held_back = data[end:]
        self.bytes_in_one_value += end
        return bytes(mended[:end])
