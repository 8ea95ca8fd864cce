"""Adapts a turn's events for a client that can only append: a `reset` becomes the events that it lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.streaming.segments import Round
from gateway.streaming.sse import data_line
from shared.chats import Failure, MessageView
from shared.events import (
    Aborted,
    AnswerDelta,
    Error,
    Event,
    LastEvent,
    Notice,
    Reset,
    ThoughtDelta,
    ToolCallResult,
    ToolCallStart,
    TurnStarted,
)
from shared.text import to_json

# What follows the last one is the whole stored answer.
BREAK = "\n\n[The answer starts again.]\n\n"
# Stands for the result of a sub-agent's call that the user has decided on. Only that agent sees the real one.
PASSED_ON = "The decision was passed on to the agent that asked."
DONE = b"data: [DONE]\n\n"

Chunk = dict[str, Any]


@dataclass(slots=True)
class ThoughtDropped:
    """Tells that reasoning which the client has received, this many characters of it, was discarded."""

    length: int


Step = (
    TurnStarted
    | ThoughtDelta
    | ThoughtDropped
    | AnswerDelta
    | ToolCallStart
    | ToolCallResult
    | Notice
    | LastEvent
)


class AppendOnly:
    """Tracks what a client has received of an answer, and turns each event into the steps it lacks."""

    def __init__(self, before: Sequence[Round] = ()) -> None:
        """`before` holds the rounds that the client has received in an earlier response."""
        self._answer = [each.content for each in before]
        # Where in `_answer` the open round begins.
        self._open_from = len(before)
        # Of the open round only: one that has asked for tools is stored, and never changes.
        self._thought: list[str] = []
        self._calls = {call.id for each in before for call in each.tool_calls or ()}
        self._results: set[str] = set()

    def steps(self, event: Event) -> Iterator[Step]:
        if not isinstance(event, Reset):
            yield self.note(event)
            return
        shown = "".join(self._answer)
        if not event.answer.startswith(shown):
            shown, self._answer = "", []
            yield AnswerDelta(BREAK)
        yield from map(self.note, self._missing(event.messages, len(shown)))

    def is_contradicted_by(self, reset: Reset) -> bool:
        return not reset.answer.startswith("".join(self._answer))

    def forget_open_text(self) -> str:
        """Forgets and returns the current round's text, so that a `reset` no longer contradicts it."""
        text = "".join(self._answer[self._open_from :])
        del self._answer[self._open_from :]
        return text

    def _missing(self, messages: list[MessageView], shown: int) -> Iterator[Step]:
        names = {call.id: call.function for message in messages for call in message.tool_calls or ()}
        round_, open_round_told = 0, False
        for message in messages:
            if message.tool_call_id is not None:
                if message.tool_call_id not in self._results:
                    yield _result_event(message.tool_call_id, names[message.tool_call_id], message)
                continue
            round_ += 1
            calls = message.tool_calls or []
            if not (calls and calls[0].id in self._calls):
                open_round_told = True
                yield from self._missing_thought(message.reasoning or "")
            if rest := message.content[shown:]:
                yield AnswerDelta(rest)
            shown = max(0, shown - len(message.content))
            for call in calls:
                if call.id not in self._calls:
                    yield ToolCallStart(call.id, call.function, call.arguments, round_)
        if not open_round_told:
            yield from self._missing_thought("")

    def _missing_thought(self, thought: str) -> Iterator[Step]:
        shown = "".join(self._thought)
        if not thought.startswith(shown):
            yield ThoughtDropped(len(shown))
            shown = ""
        if rest := thought[len(shown) :]:
            yield ThoughtDelta(rest)

    def note(self, step: Step) -> Step:
        """Records that the client has received the step, and returns it."""
        match step:
            case AnswerDelta(text):
                self._answer.append(text)
            case ThoughtDelta(text):
                self._thought.append(text)
            case ThoughtDropped():
                self._thought = []
            case ToolCallStart():
                self._calls.add(step.id)
                self._thought, self._open_from = [], len(self._answer)
            case ToolCallResult():
                self._results.add(step.id)
        return step


def _result_event(call_id: str, name: str, message: MessageView) -> ToolCallResult:
    result = message.result
    assert result
    return ToolCallResult(
        call_id, name, result.content, result.is_error, result.duration_ms, result.sources, result.was_run
    )


def opening(started: TurnStarted) -> Chunk:
    """Returns the metadata sent at the start of an answer: the ids needed for the native routes."""
    return {
        "turn_id": started.turn_id,
        "chat_id": started.chat_id,
        "session_id": started.session_id,
        "user_message_id": started.user_message_id,
        "agent": started.agent,
        "model": started.model,
        "status": "running",
    }


def closing(last: LastEvent) -> Chunk:
    """Returns the metadata that is added to an answer when its turn ends."""
    result = last.result
    data: Chunk = {
        "status": "aborted" if isinstance(last, Aborted) else "done",
        "message_id": result.message_id,
        "finish_reason": result.finish_reason,
        "usage": result.usage,
        "memory": result.memory,
    }
    if result.citations:
        data["citations"] = result.citations
    if result.messages_left_out:
        data["messages_left_out"] = result.messages_left_out
    if isinstance(last, Error):
        data |= {"status": "failed", "error": Failure(last.code, last.message, last.retryable, last.setting)}
    return data


def data_lines(chunks: list[Chunk]) -> bytes:
    return b"".join(data_line(to_json(chunk).encode()) for chunk in chunks)
