"""The base of each API's decoder, which parses a streamed reply into deltas and a `Reply`. It does no I/O."""

import codecs
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import msgspec

from agent_worker.providers import failures
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import Reply, new_call_id
from shared.chats import ToolCall
from shared.events import AnswerDelta, Delta, ThoughtDelta
from shared.model_requests.writing import PORTABLE_ID
from shared.text import clean, clean_json

T = TypeVar("T")

MAX_REPLY_SIZE = 4_000_000
MAX_CALLS = 128
# JSON may spend six bytes on a character.
_MAX_LINE_BYTES = 6 * MAX_REPLY_SIZE
_FIELDS_TO_SKIP = (b":", b"event:", b"id:", b"retry:")
# Beyond any model's window, and small enough that a turn's rounds add up within 32 bits.
_MAX_COUNT = 20_000_000
_MAX_NAME = 128
_MAX_DEPTH = 32
_CUT_SHORT = "The reply reached its token limit before the arguments were complete. Send shorter ones."
_NO_OBJECT = "The arguments are not a JSON object. Call again with valid JSON."


class Decoder(ABC):
    """Parses the bytes given to `feed` into `deltas`, which the caller empties, or raises an error."""

    def __init__(self, reply: Reply, taken_ids: Iterable[str] = ()) -> None:
        self.deltas: list[Delta] = []
        # Grows with all that the model says, and not with keep-alives.
        self.size = 0
        self.done = False
        self._size_after_text: int | None = None
        self._reply = reply
        # Read only if the reply has a tool call.
        self._taken_ids = iter(taken_ids)
        self._used_ids: set[str] = set()
        self._finish_reason: str | None = None
        self._answer, self._thought = _WholeCharacters(), _WholeCharacters()
        self._has_answer = self._has_thought = False
        self._open_line = bytearray()
        self._plain_body = bytearray()
        self._streamed = False

    @abstractmethod
    def _read_event(self, data: bytes) -> None:
        """Reads one event's JSON. Raises `ValueError` or `RecursionError` for what is no event."""

    @abstractmethod
    def _complete(self) -> None:
        """Sets the tool calls and the provider state of a reply that has ended without an error."""

    def _read_all_as_text(self, events: bytes) -> bool:
        """Parses the events in one step if all are plain answer text, as most are. Returns whether it did."""
        return False

    @property
    def is_mid_answer(self) -> bool:
        """Whether the last thing that the model sent was a piece of its answer's text."""
        return self.size == self._size_after_text

    def feed(self, data: bytes) -> None:
        is_whole = self._streamed and not (self.done or self._open_line) and data.endswith(b"\n")
        if is_whole and self._read_all_as_text(data):
            return
        # As bytes: a string would also be split at U+2028 and U+0085, which JSON leaves unescaped.
        lines = data.splitlines()
        rest = lines.pop() if lines and not data.endswith((b"\n", b"\r")) else b""
        if lines and self._open_line:
            lines[0] = bytes(self._open_line) + lines[0]
            self._open_line.clear()
        for line in lines:
            if line and not self.done:
                self._read_line(line)
        if rest:
            self._open_line += rest
            if len(self._open_line) > _MAX_LINE_BYTES:
                raise failures.too_large(f"{MAX_REPLY_SIZE:,} characters")

    def finish(self) -> None:
        """Handles the end of the response body. Raises an error if the reply is incomplete."""
        if self._open_line and not self.done:
            self._read_line(bytes(self._open_line), last=True)
        if self._plain_body and not self._streamed:
            body = bytes(self._plain_body).strip()
            if body.startswith(b"["):
                raise ProviderError(body)
            self._read_json(body)
            if self._finish_reason is None:
                raise failures.unreadable()
        if self._finish_reason is None:
            raise failures.interrupted()
        if rest := self._thought.rest():
            self.deltas.append(ThoughtDelta(rest))
        self._add_to_answer(self._answer.rest())
        self._reply.finish_reason = clean(self._finish_reason[:64])
        self._complete()

    def _read_line(self, line: bytes, last: bool = False) -> None:
        line = line.removeprefix(codecs.BOM_UTF8)
        if line.startswith(b"data:"):
            self._streamed = True
            data = line[5:].strip()
            if data.startswith(b"{"):
                self._read_json(data, last)
            elif data == b"[DONE]":
                self.done = True
        elif line.startswith(b"error:"):
            raise ProviderError(line[6:])
        elif not self._streamed and not line.startswith(_FIELDS_TO_SKIP):
            self._plain_body += line
            if len(self._plain_body) > _MAX_LINE_BYTES:
                raise failures.unreadable()

    def _read_json(self, data: bytes, last: bool = False) -> None:
        try:
            self._read_event(data)
        except (ValueError, RecursionError):
            raise failures.interrupted() if last else failures.unreadable() from None

    def _think(self, text: str) -> None:
        self._grow(len(text))
        if text := self._thought.take(text):
            self._has_thought = True
            self.deltas.append(ThoughtDelta(text))

    def _say(self, text: str) -> None:
        self._grow(len(text))
        if text:
            self._size_after_text = self.size
        self._add_to_answer(self._answer.take(text))

    def _add_to_answer(self, text: str) -> None:
        if text:
            self._has_answer = True
            self.deltas.append(AnswerDelta(text))

    def _grow(self, characters: int) -> None:
        self.size += characters
        if self.size > MAX_REPLY_SIZE:
            raise failures.too_large(f"{MAX_REPLY_SIZE:,} characters")

    def _add_call(self, call_id: str, name: str, text: str, *, is_last: bool) -> str:
        """Adds a tool call to the reply, parsing its JSON arguments. Returns its id, which may be new."""
        reply = self._reply
        if len(reply.tool_calls) == MAX_CALLS:
            raise failures.too_large(f"{MAX_CALLS} tool calls")
        self._used_ids.update(self._taken_ids)
        if call_id in self._used_ids or not PORTABLE_ID.fullmatch(call_id):
            call_id = new_call_id()
        self._used_ids.add(call_id)
        arguments = read_arguments(text)
        if is_last and reply.finish_reason == "length" and (arguments is None or not text.strip()):
            reply.broken_calls[call_id] = _CUT_SHORT
        elif arguments is None:
            reply.broken_calls[call_id] = _NO_OBJECT
        reply.tool_calls.append(ToolCall(call_id, clean(name[:_MAX_NAME]), arguments or {}))
        return call_id


class _WholeCharacters:
    """Holds back the first half of a surrogate pair until the second comes."""

    def __init__(self) -> None:
        self._half = ""

    def take(self, text: str) -> str:
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return clean(text)

    def rest(self) -> str:
        return clean(self._half)


def parse_event(data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(data)
    except ValueError:
        # msgspec refuses half a surrogate pair, whose other half may be in the next event.
        return cast(T, msgspec.convert(json.loads(data.decode(errors="replace")), decoder.type))


def read_arguments(text: str) -> dict[str, Any] | None:
    """Parses a tool call's arguments. Returns None if they are not a JSON object."""
    try:
        # Not strict: models put raw line breaks into strings.
        value = json.loads(text.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return None
    return storable(value) if isinstance(value, dict) else None


def read_count(counts: Any, name: str) -> int | None:
    """Returns the named token count, or None if it is missing or implausible."""
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value <= _MAX_COUNT else None


def storable(value: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the object as Postgres can hold it, with no NUL or NaN, or None if it is nested too deep."""
    level: list[Any] = [value]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return msgspec.json.decode(msgspec.json.encode(clean_json(value)), type=dict[str, Any])
    return None
