"""Encodes a turn for a plain React hook, which appends text chunks and merges annotation chunks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from gateway.streaming.append_only import (
    BREAK,
    DONE,
    AppendOnly,
    Chunk,
    Step,
    ThoughtDropped,
    closing,
    data_lines,
    opening,
)
from gateway.streaming.reader import Frame
from gateway.turns.client_list import error_line
from shared.chats import Failure, Source
from shared.errors import ApiError, OverLimit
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
from shared.text import cut

# A value is sent whole, so to send it at each change would cost the square of its size.
# It is sent again once this part of it is new, and when the turn moves on to something else.
_NEW_PART = 1 / 16
_RESULT_BYTES = 1000


class HookEncoder:
    def __init__(self, *, starts_again: bool) -> None:
        self._starts_again = starts_again
        self._shown = AppendOnly()
        self.has_text = False
        self._reasoning = ""
        self._tools: dict[str, Chunk] = {}
        self._sources: dict[Source, None] = {}
        # How much of the reasoning, or how many changes to the tools, the client has not been sent.
        self._unsent: Counter[str] = Counter()

    def encode(self, frame: Frame) -> bytes:
        chunks = [chunk for step in self._shown.steps(frame.event) for chunk in self._chunks(step)]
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


def status_only(frame: Frame) -> bytes:
    """Encodes only a turn's status, for a hook that re-sends a request which its user has just stopped."""
    if isinstance(frame.event, TurnStarted):
        return data_lines([_annotation(opening(frame.event) | {"status": "aborted"})])
    if isinstance(frame.event, LastEvent):
        return data_lines([_annotation(closing(frame.event))]) + DONE
    return b""


def refusal_chunks(refusal: ApiError) -> bytes:
    """Encodes an API error as a stream, since a hook ignores the body of an HTTP error and would retry."""
    is_retryable = isinstance(refusal, OverLimit) and refusal.retry_after is not None
    failure = Failure(refusal.code, refusal.message, is_retryable, refusal.setting)
    error = asdict(failure) | {"retry_after": refusal.retry_after}
    chunks = [_text(error_line(refusal.message)), _annotation({"status": "failed", "error": error})]
    return data_lines(chunks) + DONE


def _text(content: str) -> Chunk:
    return {"type": "text", "content": content}


def _annotation(data: Chunk) -> Chunk:
    return {"type": "annotation", "data": data}
