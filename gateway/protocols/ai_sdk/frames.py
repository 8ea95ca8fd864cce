"""The chunks of a UI message stream. Only those are used that both `ai` 6 and 7 know."""

from collections.abc import Iterator
from typing import Literal

from gateway.protocols.append_only import (
    DONE,
    AppendOnly,
    Chunk,
    Step,
    ThoughtDropped,
    closing,
    data_lines,
    opening,
)
from gateway.relay.reader import Frame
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
from shared.messages import Source

_FINISH_REASONS: dict[str | None, str] = {
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
}


class AiSdkEncoder:
    """A round is a step. A delta outside a part that is open would make the client throw."""

    def __init__(self) -> None:
        self._shown = AppendOnly()
        self._step: Literal["none", "open", "has_results"] = "none"
        self._part: Literal["text", "reasoning"] | None = None
        self._parts = 0
        self._sources: set[str] = set()

    def encode(self, frame: Frame) -> bytes:
        chunks = [chunk for step in self._shown.steps(frame.event) for chunk in self._chunks(step)]
        return data_lines(chunks) + (DONE if isinstance(frame.event, LastEvent) else b"")

    def _chunks(self, step: Step) -> Iterator[Chunk]:
        match step:
            case TurnStarted():
                yield {"type": "start", "messageId": step.session_id, "messageMetadata": opening(step)}
            case AnswerDelta(text):
                yield from self._delta("text", text)
            case ThoughtDelta(text):
                yield from self._delta("reasoning", text)
            case ThoughtDropped():
                yield from self._end_part()
            case ToolCallStart():
                yield from self._enter_step()
                yield from self._end_part()
                yield _tool("tool-input-available", step.id, toolName=step.name, input=step.arguments)
            case ToolCallResult():
                yield from self._result(step)
            case TurnDone() | Aborted() | Error():
                yield from self._end(step)

    def _delta(self, kind: Literal["text", "reasoning"], text: str) -> Iterator[Chunk]:
        yield from self._enter_step()
        if self._part != kind:
            yield from self._end_part()
            self._part, self._parts = kind, self._parts + 1
            yield {"type": f"{kind}-start", "id": str(self._parts)}
        yield {"type": f"{kind}-delta", "id": str(self._parts), "delta": text}

    def _result(self, result: ToolCallResult) -> Iterator[Chunk]:
        yield from self._end_part()
        self._step = "has_results"
        if result.is_error:
            yield _tool("tool-output-error", result.id, errorText=result.content)
        else:
            yield _tool("tool-output-available", result.id, output=result.content)
        for chunk in map(_source, result.sources):
            if chunk["sourceId"] not in self._sources:
                self._sources.add(chunk["sourceId"])
                yield chunk

    def _end(self, last: LastEvent) -> Iterator[Chunk]:
        yield from self._end_part()
        if self._step != "none":
            yield {"type": "finish-step"}
        yield {"type": "message-metadata", "messageMetadata": closing(last)}
        if isinstance(last, Error):
            yield {"type": "error", "errorText": last.message}
        elif isinstance(last, Aborted):
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": _FINISH_REASONS.get(last.result.finish_reason, "other")}

    def _enter_step(self) -> Iterator[Chunk]:
        if self._step == "has_results":
            yield {"type": "finish-step"}
        if self._step != "open":
            self._step = "open"
            yield {"type": "start-step"}

    def _end_part(self) -> Iterator[Chunk]:
        if self._part:
            yield {"type": f"{self._part}-end", "id": str(self._parts)}
            self._part = None


def _tool(kind: str, call_id: str, **fields: object) -> Chunk:
    # Without `providerExecuted` the client would try to run the tool, and might send the result back.
    return {"type": kind, "toolCallId": call_id, "providerExecuted": True, **fields}


def _source(source: Source) -> Chunk:
    details = {"anabranch": {"snippet": source.snippet, "revision": source.revision}}
    chunk = {"sourceId": source.url or source.path, "title": source.title, "providerMetadata": details}
    if source.url:
        return {"type": "source-url", "url": source.url, **chunk}
    return {"type": "source-document", "mediaType": "text/plain", "filename": source.path, **chunk}
