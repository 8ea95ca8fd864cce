"""Text helpers: cleaning for Postgres and JSON, truncation, and estimates of token counts."""

import re
from typing import Any

import msgspec

_TITLE_LENGTH = 60
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean(text: str) -> str:
    """Joins surrogate pairs, and turns NUL and lone surrogates into U+FFFD."""
    if not _UNSTORABLE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\x00", "\ufffd")


def clean_json(value: Any) -> Any:
    match value:
        case str():
            return clean(value)
        case list():
            return [clean_json(item) for item in value]
        case dict():
            return {clean(key): clean_json(item) for key, item in value.items()}
    return value


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def estimate_tokens(text: str) -> int:
    """Estimates a text's tokens: one for every four ASCII characters, and one for each Chinese character."""
    extra_bytes = 0 if text.isascii() else len(text.encode()) - len(text)
    return (2 * len(text) + 3 * extra_bytes + 7) // 8


def cut(text: str, max_bytes: int, mark: str = "\n[cut: the rest is left out]") -> str:
    """Truncates the text to at most `max_bytes` of UTF-8, including the `mark` that is then appended."""
    head = text[: max_bytes + 1].encode()
    if len(head) <= max_bytes:
        return text
    return head[: max(0, max_bytes - len(mark.encode()))].decode(errors="ignore") + mark


def characters_that_begin_in(utf8: bytes, length: int) -> str:
    """Decodes the first `length` bytes of UTF-8, plus the rest of a character that the limit would split."""
    while length < len(utf8) and utf8[length] & 0b1100_0000 == 0b1000_0000:
        length += 1
    return utf8[:length].decode(errors="ignore")


def fenced(code: str) -> str:
    """Returns a Markdown block of code that no backticks in the code can end, or nothing for blank code."""
    fence = max(["``", *re.findall("`+", code)], key=len) + "`"
    return f"{fence}\n{code.rstrip()}\n{fence}" if code.strip() else ""


def title_from(message: str) -> str:
    """Returns a chat title: the start of its first question, on one line."""
    words = " ".join(message.lstrip()[: 4 * _TITLE_LENGTH].split())
    return words if len(words) <= _TITLE_LENGTH else words[: _TITLE_LENGTH - 1].rstrip() + "…"
