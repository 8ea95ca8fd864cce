"""`POST /api/chat` with `{messages}`, for plain useChat hooks: they append text and merge annotations."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from uuid import UUID

from fastapi import Response
from pydantic import Field, model_validator
from sqlalchemy import text

from gateway.dialects.bodies import (
    Items,
    ListOptions,
    Name,
    Part,
    SentMessage,
    split_off_question,
    with_metadata_of,
)
from gateway.dialects.cut_off import MarkedStream, was_cut_off
from gateway.dialects.history import error_line
from gateway.dialects.onward import (
    BREAK,
    DONE,
    Chunk,
    Onward,
    Step,
    ThoughtDropped,
    closing,
    data_lines,
    opening,
)
from gateway.dialects.spots import Asking
from gateway.relay.reader import Frame
from gateway.relay.response import SSE_HEADERS
from gateway.state import Gateway
from gateway.turns.accept import accept
from gateway.turns.routes import stream_to_sender
from shared import metrics
from shared.errors import OverLimit, TooLarge
from shared.events import (
    Aborted,
    AnswerDelta,
    Error,
    LastEvent,
    ThoughtDelta,
    ToolCallResult,
    ToolCallStart,
    TurnDone,
    TurnStarted,
)
from shared.messages import Failure, Source
from shared.text import cut

# A value is sent whole, so to send it at each change would cost the square of its size.
# It is sent again once this part of it is new, and when the turn moves on to something else.
_NEW_PART = 1 / 16
_RESULT_BYTES = 1000

_IS_ABORTED = text("SELECT abort_requested_at IS NOT NULL FROM turns WHERE id = :id")


class HookMessage(SentMessage):
    content: str | Items[Part] | None = None

    def pieces(self) -> list[Part]:
        return self.content if isinstance(self.content, list) else []

    def text(self) -> str:
        return self.content if isinstance(self.content, str) else super().text()


class HookRequest(ListOptions):
    messages: Items[HookMessage]
    """The last message, or the whole list."""
    session_id: Name | None = Field(None, alias="sessionId")
    """Any name for the chat. Without it, the user's standing chat."""

    @model_validator(mode="before")
    @classmethod
    def _not_the_ai_sdk(cls, body: Chunk) -> Chunk:
        # This is where the AI SDK posts unless it is told otherwise.
        if body.get("trigger") in ("submit-message", "regenerate-message"):
            raise ValueError("this request is the AI SDK's; set its transport's `api` to /api/ai-sdk")
        return body


async def answer(gateway: Gateway, user_id: str, body: HookRequest) -> Response:
    earlier, question = split_off_question(body.messages)
    asking = Asking(
        user_id, gateway.settings, body.session_id, question.text(), question.id, earlier, body.whole_list
    )
    try:
        accepted = await accept(gateway, user_id, with_metadata_of(question, body), asking.send)
    except (OverLimit, TooLarge) as refusal:
        return _in_the_stream(refusal)
    if accepted.repeat and await _is_aborted(gateway, accepted.turn.id):
        return stream_to_sender(gateway, accepted.turn, body, _status_only)
    turn, redis = accepted.turn, gateway.backends.redis
    shows_text = any(each.role == "assistant" and each.text() for each in body.messages[len(earlier) :])
    encoder = HookEncoder(starts_again=accepted.repeat and (shows_text or await was_cut_off(redis, turn.id)))
    stream = stream_to_sender(gateway, turn, body, encoder.encode)
    return MarkedStream(stream, redis, turn.id, lambda: encoder.has_text)


class HookEncoder:
    def __init__(self, *, starts_again: bool) -> None:
        self._starts_again = starts_again
        self._onward = Onward()
        self.has_text = False
        self._reasoning = ""
        self._tools: dict[str, Chunk] = {}
        self._sources: dict[Source, None] = {}
        # How much of the reasoning, or how many changes to the tools, the client has not been sent.
        self._unsent: Counter[str] = Counter()

    def encode(self, frame: Frame) -> bytes:
        chunks = [chunk for step in self._onward.steps(frame.event) for chunk in self._chunks(step)]
        return data_lines(chunks) + (DONE if isinstance(frame.event, LastEvent) else b"")

    def _chunks(self, step: Step) -> Iterator[Chunk]:
        match step:
            case TurnStarted():
                # The message may still bear the error of a request that was refused.
                yield _annotation(opening(step) | {"error": None})
                if self._starts_again:
                    yield _text(BREAK)
            case AnswerDelta(words):
                yield from self._catch_up("reasoning", "tools")
                self.has_text = True
                yield _text(words)
            case ThoughtDelta() | ThoughtDropped():
                yield from self._catch_up("tools")
                yield from self._think(step)
            case ToolCallStart() | ToolCallResult():
                yield from self._catch_up("reasoning")
                yield from self._use_tool(step)
            case TurnDone() | Aborted() | Error():
                yield from self._catch_up("reasoning", "tools")
                if isinstance(step, Error):
                    yield _text(("\n\n" if self.has_text else "") + error_line(step.message))
                yield _annotation(closing(step))

    def _think(self, step: ThoughtDelta | ThoughtDropped) -> Iterator[Chunk]:
        if isinstance(step, ThoughtDelta):
            self._reasoning += step.text
            self._unsent["reasoning"] += len(step.text)
        else:
            self._unsent["reasoning"] += len(self._reasoning)
            self._reasoning = self._reasoning[: -step.length]
        if self._unsent["reasoning"] >= len(self._reasoning) * _NEW_PART:
            yield from self._catch_up("reasoning")

    def _use_tool(self, step: ToolCallStart | ToolCallResult) -> Iterator[Chunk]:
        if isinstance(step, ToolCallStart):
            call = {"id": step.id, "name": step.name, "arguments": step.arguments, "round": step.round}
            self._tools[step.id] = call | {"status": "running"}
        else:
            self._tools[step.id] |= {
                "status": "failed" if step.is_error else "done",
                "content": cut(step.content, _RESULT_BYTES, "…"),
                "duration_ms": step.duration_ms,
            }
            self._sources |= dict.fromkeys(step.sources)
        self._unsent["tools"] += 1
        if self._unsent["tools"] >= len(self._tools) * _NEW_PART:
            yield from self._catch_up("tools")

    def _catch_up(self, *names: str) -> Iterator[Chunk]:
        if "reasoning" in names and self._unsent.pop("reasoning", 0):
            yield _annotation({"reasoning": self._reasoning})
        if "tools" in names and self._unsent.pop("tools", 0):
            tools = [dict(tool) for tool in self._tools.values()]
            yield _annotation({"tools": tools, "sources": list(self._sources)})


async def _is_aborted(gateway: Gateway, turn_id: UUID) -> bool:
    """Or about to be: a hook may repeat its request the moment that it has hung up."""
    async with gateway.db.connection() as conn:
        return bool(await conn.scalar(_IS_ABORTED, {"id": turn_id}))


def _status_only(frame: Frame) -> bytes:
    if isinstance(frame.event, TurnStarted):
        return data_lines([_annotation(opening(frame.event) | {"status": "aborted"})])
    if isinstance(frame.event, LastEvent):
        return data_lines([_annotation(closing(frame.event))]) + DONE
    return b""


def _in_the_stream(refusal: OverLimit | TooLarge) -> Response:
    """A hook reads no error's body, and would only repeat the request."""
    metrics.REFUSALS.labels(refusal.code).inc()
    failure = Failure(refusal.code, refusal.message, isinstance(refusal, OverLimit), refusal.setting)
    error = asdict(failure) | {"retry_after": refusal.retry_after}
    chunks = [_text(error_line(refusal.message)), _annotation({"status": "failed", "error": error})]
    return Response(data_lines(chunks) + DONE, media_type="text/event-stream", headers=SSE_HEADERS)


def _text(content: str) -> Chunk:
    return {"type": "text", "content": content}


def _annotation(data: Chunk) -> Chunk:
    return {"type": "annotation", "data": data}
