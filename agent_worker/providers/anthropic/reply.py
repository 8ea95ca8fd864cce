"""Decodes a streamed reply of Anthropic's Messages API."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from agent_worker.providers import failures
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import Reply
from agent_worker.providers.reading import Decoder, parse_event, read_count, storable
from shared.chats import Usage

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
# Stop reasons that leave no answer. Only the provider's own tools cause a pause, and we offer none.
_WORTH_ASKING_AGAIN = {"pause_turn", "schema_enforcement_failed"}
# An error within a stream has no HTTP status, so it is given the one that it would have had.
_STATUS_BY_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}
_THINKING = ("thinking", "redacted_thinking")
# What a block counts towards the size of a reply, so that empty ones are bounded too.
_BLOCK_SIZE = 16


class Content(Struct):
    """The payload of an event: the start of a content block, a delta of one, or an update of the message."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str = ""
    data: str = ""
    id: str = ""
    name: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class Started(Struct):
    usage: dict[str, Any] | None = None


class Event(Struct):
    type: str = ""
    index: int = 0
    message: Started | None = None
    content_block: Content | None = None
    delta: Content | None = None
    usage: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


_EVENT = msgspec.json.Decoder(Event)


@dataclass(slots=True)
class _Block:
    start: Content
    # The pieces of its text, its thinking or its arguments.
    pieces: list[str] = field(default_factory=list)
    signature: str = ""

    def state(self) -> dict[str, Any] | None:
        """Returns the block as provider state for later requests, without a tool call's name and input."""
        match kind := self.start.type:
            case "thinking":
                return {"type": kind, "thinking": "".join(self.pieces), "signature": self.signature}
            case "redacted_thinking":
                return {"type": kind, "data": self.start.data}
            case "text":
                return {"type": kind, "text": "".join(self.pieces)}
        return {"type": kind} if kind == "tool_use" else None


class AnthropicDecoder(Decoder):
    def __init__(self, reply: Reply, taken_ids: Iterable[str] = ()) -> None:
        super().__init__(reply, taken_ids)
        self._blocks: dict[int, _Block] = {}
        self._counts: dict[str, Any] = {}

    def _read_event(self, data: bytes) -> None:
        event = parse_event(data, _EVENT)
        if event.type == "content_block_delta" and event.delta and event.index in self._blocks:
            self._add_piece(self._blocks[event.index], event.delta)
        elif event.type == "content_block_start" and (start := event.content_block):
            self._grow(_BLOCK_SIZE + len(start.data) + len(start.id) + len(start.name))
            if start.type == "thinking" and self._has_thought:
                self._think("\n\n")
            self._blocks[event.index] = _Block(start)
            self._add_piece(self._blocks[event.index], start)
        elif event.type == "message_start" and event.message:
            self._count(event.message.usage, is_final=False)
        elif event.type == "message_delta":
            self._count(event.usage, is_final=True)
            self._stop(event.delta.stop_reason if event.delta else None)
        elif event.type == "message_stop":
            self.done = True
        elif event.error:
            raise ProviderError(data, _STATUS_BY_ERROR.get(str(event.error.get("type"))))

    def feed(self, data: bytes) -> None:
        try:
            super().feed(data)
        finally:
            # The output is counted only as a message ends, and one that breaks off is billed too.
            if (usage := self._reply.usage) and usage.estimated:
                usage.completion_tokens = self.size // 4
                usage.total_tokens = usage.prompt_tokens + usage.completion_tokens

    def _add_piece(self, block: _Block, piece: Content) -> None:
        if piece.text:
            self._say(piece.text)
        elif piece.thinking:
            self._think(piece.thinking)
        if piece.partial_json or piece.signature:
            self._grow(len(piece.partial_json) + len(piece.signature))
            block.signature = piece.signature or block.signature
        if text := piece.text or piece.thinking or piece.partial_json:
            block.pieces.append(text)

    def _count(self, counts: dict[str, Any] | None, *, is_final: bool) -> None:
        """Updates the reply's usage from an event's token counts, which are running totals."""
        self._counts |= {name: value for name, value in (counts or {}).items() if value is not None}
        fresh, read, written, completion = (
            read_count(self._counts, f"{name}_tokens") or 0
            for name in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        thinking = read_count(self._counts.get("output_tokens_details"), "thinking_tokens") or 0
        # This API alone leaves cached tokens out of the prompt's count.
        if prompt := fresh + read + written:
            self._reply.usage = Usage(
                prompt_tokens=prompt,
                completion_tokens=completion,
                total_tokens=prompt + completion,
                cached_tokens=read,
                cache_write_tokens=written,
                reasoning_tokens=min(thinking, completion),
                estimated=not is_final,
            )

    def _stop(self, reason: str | None) -> None:
        if reason in _WORTH_ASKING_AGAIN:
            raise failures.interrupted()
        if reason:
            self._finish_reason = _FINISH_REASONS.get(reason, reason)

    def _complete(self) -> None:
        if self._reply.finish_reason == "content_filter":
            if not self._has_answer:
                raise failures.declined()
            return
        blocks = list(self._blocks.values())
        for block in blocks:
            if (start := block.start).type == "tool_use":
                self._add_call(start.id, start.name, "".join(block.pieces), is_last=block is blocks[-1])
        thoughts = [block for block in blocks if block.start.type in _THINKING]
        if thoughts and all(block.signature or block.start.data for block in thoughts):
            self._reply.provider_state = storable(
                {"blocks": [state for each in blocks if (state := each.state())]}
            )
