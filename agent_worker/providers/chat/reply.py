"""Reads a reply's bytes, from any provider, into deltas and a `Reply`. It does no input or output."""

import codecs
from collections.abc import Collection, Iterator
from typing import Any

from agent_worker.providers import failures
from agent_worker.providers.chat.chunks import Change, Chunk, parse_chunk, read_usage
from agent_worker.providers.chat.sealed import READABLE, SealedFields
from agent_worker.providers.chat.text import ThinkTags, WholeCharacters
from agent_worker.providers.chat.tool_calls import Calls, storable
from agent_worker.providers.failures import Complaint
from agent_worker.providers.model import Reply
from shared.events import Delta, ThoughtDelta
from shared.text import clean

MAX_REPLY_SIZE = 4_000_000
MAX_CALLS = 128
# JSON may spend six bytes on a character.
_MAX_LINE_BYTES = 6 * MAX_REPLY_SIZE
_FAILED = {"error", "insufficient_system_resource", "aborted"}
_FIELDS_TO_SKIP = (b":", b"event:", b"id:", b"retry:")


class Decoder:
    """Appends to `deltas`, which the caller empties. Its methods raise `ModelError` or `Complaint`."""

    def __init__(
        self,
        reply: Reply,
        *,
        origin: str = "",
        taken_ids: Collection[str] = (),
        prompt_guess: int = 0,
        starts_in_thought: bool = False,
    ) -> None:
        self.deltas: list[Delta] = []
        # Grows with all that the model says, and not with keep-alives.
        self.size = 0
        self.done = False
        self._reply = reply
        self._origin = origin
        self._taken_ids = taken_ids
        self._prompt_guess = prompt_guess
        self._open_line = bytearray()
        self._plain_body = bytearray()
        self._streamed = False
        self._finish_reason: str | None = None
        self._answer, self._thought = WholeCharacters(), WholeCharacters()
        self._tags = ThinkTags(starts_in_thought)
        self._calls = Calls()
        self._sealed = SealedFields()

    def feed(self, data: bytes) -> None:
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
        """The body has ended. Raises unless the reply is whole."""
        if self._open_line and not self.done:
            self._read_line(bytes(self._open_line), last=True)
        if self._plain_body and not self._streamed:
            body = bytes(self._plain_body).strip()
            if body.startswith(b"["):
                raise Complaint(body)
            self._read_event(body)
            if self._finish_reason is None:
                raise failures.unreadable()
        if self._finish_reason is None:
            raise failures.interrupted()
        if rest := self._thought.rest():
            self.deltas.append(ThoughtDelta(rest))
        self._tags.take(self._answer.rest(), self.deltas)
        self._tags.finish(self.deltas)
        self._reply.finish_reason = clean(self._finish_reason[:64])
        sealed_calls = self._calls.finish(self._reply, self._taken_ids)
        if (sealed := self._sealed.fields()) or sealed_calls:
            state = {"origin": self._origin, "message": sealed, "calls": sealed_calls}
            self._reply.sealed = storable(state)

    def _read_line(self, line: bytes, last: bool = False) -> None:
        line = line.removeprefix(codecs.BOM_UTF8)
        if line.startswith(b"data:"):
            self._streamed = True
            data = line[5:].strip()
            if data.startswith(b"{"):
                self._read_event(data, last)
            elif data == b"[DONE]":
                self.done = True
        elif line.startswith(b"error:"):
            raise Complaint(line[6:])
        elif not self._streamed and not line.startswith(_FIELDS_TO_SKIP):
            self._plain_body += line
            if len(self._plain_body) > _MAX_LINE_BYTES:
                raise failures.unreadable()

    def _read_event(self, data: bytes, last: bool = False) -> None:
        try:
            chunk = parse_chunk(data)
        except (ValueError, RecursionError):
            raise failures.interrupted() if last else failures.unreadable() from None
        choice = chunk.choices[0] if chunk.choices else None
        if chunk.usage or chunk.x_groq or (choice and choice.usage):
            self._read_usage(chunk)
        if chunk.error or chunk.object == "error" or (chunk.x_groq and chunk.x_groq.error):
            raise Complaint(data)
        if choice is None:
            return
        if choice.error:
            raise Complaint(data)
        if change := choice.delta or choice.message:
            self._read_change(change)
        if choice.finish_reason:
            if choice.finish_reason in _FAILED:
                raise failures.interrupted()
            # Some gateways say `stop` in every chunk, also after the true reason.
            if choice.finish_reason != "stop" or self._finish_reason is None:
                self._finish_reason = choice.finish_reason

    def _read_usage(self, chunk: Chunk) -> None:
        places = (chunk, *(chunk.choices or ()), chunk.x_groq)
        if given := next((place.usage for place in places if place and place.usage), None):
            self._reply.usage = read_usage(given, self._prompt_guess, self.size // 4 + 1) or self._reply.usage

    def _read_change(self, change: Change) -> None:
        thought = change.reasoning_content or change.reasoning
        if change.reasoning_details or change.encrypted_content or change.extra_content:
            self._grow(self._sealed.add(change))
            thought = thought or "".join(_texts(change.reasoning_details, *READABLE))
        if thought:
            self._think(thought)
        content = change.content or change.refusal
        if isinstance(content, str):
            self._say(content)
        elif content:
            self._read_blocks(content)
        for fragment in change.tool_calls or ():
            self._grow(self._calls.add(fragment))
            if len(self._calls) > MAX_CALLS:
                raise failures.too_large(f"{MAX_CALLS} tool calls")

    def _read_blocks(self, blocks: list[dict[str, Any]]) -> None:
        for block in blocks:
            if thought := "".join([*_texts([block], "thinking"), *_texts(block.get("thinking"), "text")]):
                self._think(thought)
            for text in _texts([block], "text"):
                self._say(text)

    def _think(self, text: str) -> None:
        self._grow(len(text))
        if text := self._thought.take(text):
            self.deltas.append(ThoughtDelta(text))

    def _say(self, text: str) -> None:
        self._grow(len(text))
        self._tags.take(self._answer.take(text), self.deltas)

    def _grow(self, characters: int) -> None:
        self.size += characters
        if self.size > MAX_REPLY_SIZE:
            raise failures.too_large(f"{MAX_REPLY_SIZE:,} characters")


def _texts(blocks: Any, *names: str) -> Iterator[str]:
    for block in blocks if isinstance(blocks, list) else ():
        for name in names:
            if isinstance(block, dict) and isinstance(text := block.get(name), str):
                yield text
