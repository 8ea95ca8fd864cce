"""The chunks of a UI message stream. Only those are used that both `ai` 6 and 7 know."""

from collections.abc import Collection, Iterator
from typing import Literal

from gateway.protocols.ai_sdk.answers import STILL_WORKING, ShownAnswer
from gateway.streaming.append_only import (
    DONE,
    PASSED_ON,
    AppendOnly,
    Chunk,
    Step,
    ThoughtDropped,
    closing,
    data_lines,
    opening,
)
from gateway.streaming.reader import Frame
from shared.chats import Source
from shared.events import (
    Aborted,
    AgentChanged,
    AnswerDelta,
    Error,
    LastEvent,
    ThoughtDelta,
    ToolCallResult,
    ToolCallStart,
    TurnDone,
    TurnStarted,
    TurnWaiting,
)
from shared.turns.delegation import child_of

_FINISH_REASONS: dict[str | None, str] = {
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
}


class AiSdkEncoder:
    """Encodes a turn's events as the AI SDK's UI message stream, with one step for each round.

    The client sends approvals and tool results only once a response has ended, so a response ends when the
    turn waits. The next one reads the turn from its start again, and leaves out what `resumed` already has.
    """

    def __init__(
        self,
        client_tools: Collection[str],
        *,
        decided: Collection[str] = (),
        resumed: ShownAnswer | None = None,
        may_wait: bool = True,
    ) -> None:
        self.is_over = False
        self._client_tools = client_tools
        self._decided = decided
        self._resumed = resumed
        self._may_wait = may_wait
        self._is_catching_up = resumed is not None
        # The client runs its tool as soon as it is told of a call, so it is told only when the turn waits.
        self._held_calls: dict[str, ToolCallStart] = {}
        self._unanswered: list[str] = []
        self._is_in_resumed_step = resumed is not None
        self._shown = AppendOnly()
        self._step: Literal["none", "open", "has_results"] = "none"
        self._part: Literal["text", "reasoning"] | None = None
        self._parts = 0
        self._sources: set[str] = set()

    def encode(self, frame: Frame) -> bytes:
        if self.is_over:
            return b""
        chunks = [chunk for step in self._shown.steps(frame.event) for chunk in self._new_chunks(step)]
        return data_lines(chunks) + (DONE if self.is_over else b"")

    def _new_chunks(self, step: Step) -> list[Chunk]:
        chunks = list(self._chunks(step))
        if not self._resumed or isinstance(step, TurnStarted) or self.is_over:
            return chunks
        if self._is_catching_up:
            self._is_catching_up = not (isinstance(step, ToolCallStart) and step.id in self._resumed.calls)
            return []
        if isinstance(step, ToolCallStart) and step.id in self._resumed.calls:
            return []
        return [] if isinstance(step, ToolCallResult) and step.id in self._resumed.finished else chunks

    def _chunks(self, step: Step) -> Iterator[Chunk]:
        match step:
            case TurnStarted():
                yield {"type": "start", "messageId": step.session_id, "messageMetadata": opening(step)}
                yield from self._passed_on()
            case AnswerDelta(text):
                yield from self._delta("text", text)
            case ThoughtDelta(text):
                yield from self._delta("reasoning", text)
            case ThoughtDropped():
                yield from self._end_part()
            case ToolCallStart():
                yield from self._enter_step()
                yield from self._end_part()
                if step.name in self._client_tools:
                    self._held_calls[step.id] = step
                else:
                    self._unanswered.append(step.id)
                    yield _input(step)
            case ToolCallResult():
                yield from self._result(step)
            case AgentChanged():
                yield _metadata({"agent": step.agent, "model": step.model})
            case TurnWaiting() if self._may_wait:
                yield from self._wait(step)
            case TurnDone() | Aborted() | Error():
                yield from self._end(step)

    def _passed_on(self) -> Iterator[Chunk]:
        """Completes the parts of the sub-agents' calls that were just decided, which get no result here."""
        for call_id, decision in self._resumed.decisions.items() if self._resumed else ():
            if child_of(call_id) and decision.approve:
                yield _tool("tool-output-available", call_id, output=PASSED_ON)
            elif child_of(call_id):
                yield {"type": "tool-output-denied", "toolCallId": call_id}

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
        self._unanswered = [call_id for call_id in self._unanswered if call_id != result.id]
        if held := self._held_calls.pop(result.id, None):
            yield _input(held)
        decision = self._resumed.decisions.get(result.id) if self._resumed else None
        if decision and decision.approve is False:
            yield {"type": "tool-output-denied", "toolCallId": result.id}
        elif result.is_error:
            yield _tool("tool-output-error", result.id, errorText=result.content)
        else:
            yield _tool("tool-output-available", result.id, output=result.content)
        for chunk in map(source_chunk, result.sources):
            if chunk["sourceId"] not in self._sources:
                self._sources.add(chunk["sourceId"])
                yield chunk

    def _wait(self, waiting: TurnWaiting) -> Iterator[Chunk]:
        if not (calls := [call for call in waiting.calls if call.id not in self._decided]):
            return
        self.is_over = True
        # Approvals come first. With both kinds open, the client would send its results again and again.
        approvals = [call for call in calls if call.needs == "approval"]
        for call_id in self._unanswered:
            if call_id not in self._decided and all(call.id != call_id for call in waiting.calls):
                yield _tool("tool-output-available", call_id, output=STILL_WORKING)
        for call in approvals:
            if not (self._resumed and call.id in self._resumed.asked):
                if child_of(call.id):
                    yield _tool("tool-input-available", call.id, toolName=call.name, input=call.arguments)
                yield {"type": "tool-approval-request", "approvalId": call.id, "toolCallId": call.id}
        for call in [] if approvals else calls:
            if not (self._resumed and call.id in self._resumed.calls):
                yield {
                    "type": "tool-input-available",
                    "toolCallId": call.id,
                    "toolName": call.name,
                    "input": call.arguments,
                }
        yield {"type": "finish-step"}
        yield _metadata({"status": "waiting", "expires_at": waiting.expires_at})
        yield {"type": "finish", "finishReason": "tool-calls"}

    def _end(self, last: LastEvent) -> Iterator[Chunk]:
        self.is_over = True
        yield from self._end_part()
        if self._is_in_resumed_step:
            # The client would take that step's answers for unsent, and send them again.
            yield from ({"type": "finish-step"}, {"type": "start-step"})
        if self._step != "none":
            yield {"type": "finish-step"}
        yield _metadata(closing(last))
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
            self._step, self._is_in_resumed_step = "open", self._is_catching_up
            yield {"type": "start-step"}

    def _end_part(self) -> Iterator[Chunk]:
        if self._part:
            yield {"type": f"{self._part}-end", "id": str(self._parts)}
            self._part = None


def _metadata(fields: Chunk) -> Chunk:
    return {"type": "message-metadata", "messageMetadata": fields}


def _input(call: ToolCallStart) -> Chunk:
    return _tool("tool-input-available", call.id, toolName=call.name, input=call.arguments)


def _tool(kind: str, call_id: str, **fields: object) -> Chunk:
    # Without `providerExecuted` the client would try to run the tool, and might send the result back.
    return {"type": kind, "toolCallId": call_id, "providerExecuted": True, **fields}


def source_chunk(source: Source) -> Chunk:
    """Builds a source's part. Each page of a note has its own id, so that none is dropped as a repeat."""
    details = {name: getattr(source, name) for name in ("snippet", "path", "revision", "page")}
    id_ = source.name + (f"#page={source.page}" if source.page else "")
    chunk = {"sourceId": id_, "title": source.title, "providerMetadata": {"anabranch": details}}
    if source.url:
        return {"type": "source-url", "url": source.url, **chunk}
    return {"type": "source-document", "mediaType": "text/plain", "filename": source.path, **chunk}
