"""A segment as the events of an AG-UI run. Text that a takeover drops is taken back with a snapshot."""

from collections.abc import Iterator
from uuid import uuid4

from msgspec.json import encode

from gateway.protocols.ag_ui.request import RunInput
from gateway.streaming.append_only import PASSED_ON, AppendOnly, Chunk, Step, ThoughtDropped, data_lines
from gateway.streaming.reader import Frame
from gateway.streaming.segments import Segment
from gateway.streaming.sse import data_line
from shared.chats import Failure, Usage
from shared.chats.views import WaitingCall
from shared.events import (
    AgentChanged,
    AnswerDelta,
    HistoryTruncated,
    Reset,
    ThoughtDelta,
    ToolCallResult,
    ToolCallStart,
)
from shared.text import to_json
from shared.turns.delegation import child_of

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class RunWriter:
    """Encodes a segment as AG-UI events. Each round becomes an assistant message with its tool calls."""

    def __init__(self, run: RunInput, segment: Segment) -> None:
        self._run, self._segment = run, segment
        self._ids = {"threadId": run.thread_id, "runId": run.run_id}
        self._shown = AppendOnly(segment.before)
        self._results_had = set(run.results()) if segment.before else set()
        given_rounds = segment.before[: segment.spec.given_rounds]
        self._results_had |= {call.id for each in given_rounds for call in each.tool_calls or ()}
        self._round = len(segment.before) + 1
        # The messages that this run has added, by id, for a snapshot. Text is kept in pieces until then.
        self._added: dict[str, Chunk] = {}
        self._pieces: dict[str, list[str]] = {}
        self._open_text: str | None = None
        self._open_thought: str | None = None
        # The ids of the reasoning messages of the round that is under way.
        self._thoughts: list[str] = []

    def begin(self) -> bytes:
        turn = self._segment.turn
        own = {"anabranch": {"chat_id": turn.chat_id, "turn_id": turn.id}}
        decided = (entry.interrupt_id for entry in self._run.resume or () if self._segment.number)
        passed_on = [self._result(call_id, PASSED_ON) for call_id in decided if child_of(call_id)]
        return data_lines([{"type": "RUN_STARTED", **self._ids, "metadata": own}, *passed_on])

    def encode(self, frame: Frame) -> bytes:
        # A short cut for the commonest event.
        if type(frame.event) is AnswerDelta and self._open_text:
            self._shown.note(frame.event)
            return data_line(encode(self._more_text(self._open_text, frame.event.text)))
        events: list[Chunk] = []
        if isinstance(frame.event, Reset) and self._shown.is_contradicted_by(frame.event):
            self._shown.forget_open_text()
            events += self._take_back([self._message_id(self._round)])
        for step in self._shown.steps(frame.event):
            events += self._events(step)
        return data_lines(events)

    def finish(self, stored: Segment) -> bytes:
        events, turn = list(self._close()), stored.turn
        if stored.failure and turn.status == "failed":
            return data_lines(events) + self.break_off(stored.failure)
        for call in stored.calls:
            if child_of(call.id):
                events += self._call(
                    ToolCallStart(call.id, call.name, call.arguments, len(stored.before + stored.rounds))
                )
        last: Chunk = {"type": "RUN_FINISHED", **self._ids, "outcome": _outcome(stored)}
        if turn.result and not stored.wait:
            last["metadata"] = {
                "anabranch": {"message_id": turn.result.message_id, "sources": turn.result.sources}
            }
            if turn.result.output is not None:
                last["result"] = turn.result.output
        return data_lines([*events, last | {"usage": [_usage(turn.model, stored.usage)]}])

    def break_off(self, failure: Failure) -> bytes:
        return data_lines([{"type": "RUN_ERROR", "message": failure.message, "code": failure.code}])

    def _events(self, step: Step) -> Iterator[Chunk]:
        match step:
            case AnswerDelta(text):
                yield from self._text(text)
            case ThoughtDelta(text):
                yield from self._thought(text)
            case ThoughtDropped():
                yield from self._take_back(self._thoughts)
            case ToolCallStart():
                yield from self._close()
                yield from self._call(step)
            case ToolCallResult() if step.id not in self._results_had:
                yield self._result(step.id, step.content)
            case AgentChanged():
                yield {
                    "type": "CUSTOM",
                    "name": "agent_changed",
                    "value": {"agent": step.agent, "model": step.model},
                }
            case HistoryTruncated():
                yield {"type": "CUSTOM", "name": "history_truncated", "value": {"messages": step.messages}}

    def _text(self, text: str) -> Iterator[Chunk]:
        if not self._open_text:
            # A later round begins with a paragraph break, which a message of its own does not need.
            if not (text := text.lstrip("\n") if self._round > 1 else text):
                return
            yield from self._close_thought()
            self._open_text = self._assistant_message(self._round)["id"]
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._open_text, "role": "assistant"}
        assert self._open_text
        yield self._more_text(self._open_text, text)

    def _more_text(self, id_: str, text: str) -> Chunk:
        self._pieces.setdefault(id_, []).append(text)
        return {"type": "TEXT_MESSAGE_CONTENT", "messageId": id_, "delta": text}

    def _thought(self, text: str) -> Iterator[Chunk]:
        if not self._open_thought:
            id_ = self._open_thought = str(uuid4())
            self._thoughts.append(id_)
            self._added[id_] = {"id": id_, "role": "reasoning"}
            yield {"type": "REASONING_START", "messageId": id_}
            yield {"type": "REASONING_MESSAGE_START", "messageId": id_, "role": "reasoning"}
        self._pieces.setdefault(self._open_thought, []).append(text)
        yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": self._open_thought, "delta": text}

    def _call(self, call: ToolCallStart) -> Iterator[Chunk]:
        message, arguments = self._assistant_message(call.round), to_json(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        message.setdefault("toolCalls", []).append({"id": call.id, "type": "function", "function": function})
        self._round, self._thoughts = call.round + 1, []
        yield {
            "type": "TOOL_CALL_START",
            "toolCallId": call.id,
            "toolCallName": call.name,
            "parentMessageId": message["id"],
        }
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": arguments}
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}

    def _result(self, call_id: str, content: str) -> Chunk:
        id_ = f"{self._segment.turn.session_id}-{call_id}"
        self._added[id_] = {"id": id_, "role": "tool", "toolCallId": call_id, "content": content}
        return {"type": "TOOL_CALL_RESULT", "messageId": id_, "toolCallId": call_id, "content": content}

    def _take_back(self, ids: list[str]) -> Iterator[Chunk]:
        yield from self._close()
        if not (dropped := [id_ for id_ in ids if id_ in self._pieces]):
            return
        for id_ in dropped:
            del self._pieces[id_]
            # A client keeps its reasoning if a snapshot has none, so that is emptied and not removed.
            if self._added[id_]["role"] == "reasoning":
                self._added[id_]["content"] = ""
            else:
                del self._added[id_]
        messages = [each.model_dump(by_alias=True, exclude_unset=True) for each in self._run.messages]
        for id_, message in self._added.items():
            messages.append(
                message | {"content": "".join(self._pieces[id_])} if id_ in self._pieces else message
            )
        yield {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    def _close(self) -> Iterator[Chunk]:
        yield from self._close_thought()
        if self._open_text:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._open_text}
            self._open_text = None

    def _close_thought(self) -> Iterator[Chunk]:
        if self._open_thought:
            yield {"type": "REASONING_MESSAGE_END", "messageId": self._open_thought}
            yield {"type": "REASONING_END", "messageId": self._open_thought}
            self._open_thought = None

    def _assistant_message(self, round_: int) -> Chunk:
        id_ = self._message_id(round_)
        return self._added.setdefault(id_, {"id": id_, "role": "assistant"})

    def _message_id(self, round_: int) -> str:
        return f"{self._segment.turn.session_id}-{round_}"


def _outcome(stored: Segment) -> Chunk:
    if stored.failure:
        return {"type": "cancelled"}
    if interrupts := [_interrupt(call) for call in stored.calls if call.needs == "approval"]:
        return {"type": "interrupt", "interrupts": interrupts}
    return {"type": "success"} | (
        {"pendingToolCallIds": [call.id for call in stored.calls]} if stored.wait else {}
    )


def _interrupt(call: WaitingCall) -> Chunk:
    return {
        "id": call.id,
        "reason": "tool_call",
        "toolCallId": call.id,
        "message": f"May the agent run {call.name}?",
        "responseSchema": _APPROVAL_SCHEMA,
    }


def _usage(model: str, usage: Usage) -> Chunk:
    return {
        "model": model,
        "inputTokens": usage.prompt_tokens,
        "outputTokens": usage.completion_tokens,
        "totalTokens": usage.total_tokens,
        "reasoningTokens": usage.reasoning_tokens,
        "cachedInputTokens": usage.cached_tokens,
    }
