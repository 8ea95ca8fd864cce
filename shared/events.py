"""The events of a turn's stream.

Each server-sent event is an `id:` line, which is an opaque cursor, and one `data:` line of JSON with a
`type`. Skip a type that you do not know. Comments keep a quiet stream alive. Exactly one of `turn_done`,
`aborted` and `error` ends a stream.

A stream that stops before that ends as a broken connection. Ask any gateway for `GET /v1/turns/{id}/events`,
with the last cursor in `Last-Event-ID` or `?after=`. That works for any number of readers, also long after
the end, when the answer comes in one `reset`. If the connection breaks before `turn_started`, repeat the
request with the same `Idempotency-Key`.
"""

from datetime import datetime
from typing import Any, Self
from uuid import UUID

from msgspec import UNSET, Struct, UnsetType

from shared.chats import Failure, MessageView, Outcome, Source, ToolCall, ToolResult, TurnResult
from shared.chats.views import WaitingCall
from shared.settings.named_agents import DEFAULT_AGENT


class TurnStarted(Struct, tag="turn_started"):
    """The turn was accepted, and its question is stored."""

    turn_id: UUID
    chat_id: UUID
    session_id: UUID
    """Shared by all messages of this answer."""
    user_message_id: UUID
    """The question."""
    model: str
    agent: str = DEFAULT_AGENT


class ThoughtDelta(Struct, tag="thought_delta"):
    """More of the model's reasoning."""

    text: str


class AnswerDelta(Struct, tag="answer_delta"):
    """More of the answer. After the first token, a worker batches them for 5 to 35 ms, by its load."""

    text: str
    """Append it as it is. The text of a later round brings the line ends that begin its paragraph."""


class ToolCallStart(Struct, tag="tool_call_start"):
    """The model has called a tool. The call may still wait for an approval."""

    id: str
    name: str
    arguments: dict[str, Any]
    round: int
    """The model call that made it, counted within the turn."""
    turn_id: UUID | UnsetType = UNSET
    """For a call to a sub-agent, that agent's turn."""


class ToolCallResult(Struct, tag="tool_call_result"):
    """A tool call has ended."""

    id: str
    """The `id` of its `tool_call_start`."""
    name: str
    content: str
    """What the model is sent."""
    is_error: bool
    duration_ms: int
    sources: list[Source]
    """The notes and web pages that the tool returned."""
    was_run: bool = True
    """False for a call that is known never to have started, such as one that was denied."""
    turn_id: UUID | UnsetType = UNSET
    """For a call to a sub-agent, that agent's turn."""

    @classmethod
    def of(cls, call: ToolCall, result: ToolResult, turn_id: UUID | UnsetType = UNSET) -> Self:
        outcome = (result.content, result.is_error, result.duration_ms, result.sources, result.was_run)
        return cls(call.id, call.function, *outcome, turn_id)


class MemoryCompacted(Struct, tag="memory_compacted"):
    """The chat's older messages were summarised, to fit the context window. Stored messages do not change."""

    messages: int
    """How many messages the summary replaces."""
    tokens_before: int
    tokens_after: int


class HistoryTruncated(Struct, tag="history_truncated"):
    """A summary could not be made, so the chat's oldest messages were not sent to the model."""

    messages: int
    """How many were left out."""


class TurnWaiting(Struct, tag="turn_waiting"):
    """The turn waits for approvals, or for the results of client tools. The stream stays open."""

    calls: list[WaitingCall]
    """Settle them with `POST /v1/turns/{id}/resume`."""
    expires_at: datetime
    """When the turn is aborted if it still waits."""


class TurnResumed(Struct, tag="turn_resumed"):
    """The turn goes on after a wait. The gateway makes this event for each reader that saw `turn_waiting`."""


class AgentChanged(Struct, tag="agent_changed"):
    """The turn was handed to another agent."""

    agent: str
    model: str


class Reset(Struct, tag="reset"):
    """A snapshot of the answer so far. Drop what you have of this answer, and show these messages.

    Later deltas continue the last of them. It comes after a takeover, a broken model stream or a lost replay
    log.
    """

    messages: list[MessageView]

    @property
    def answer(self) -> str:
        return "".join(message.content for message in self.messages if message.role == "assistant")


class TurnDone(Struct, tag="turn_done"):
    """The answer is complete and stored."""

    result: TurnResult


class Aborted(Struct, tag="aborted"):
    """The turn was aborted. What it had produced is stored."""

    result: TurnResult


class Error(Struct, tag="error", omit_defaults=True):
    """The turn failed. What it had produced is stored."""

    code: str
    """One of the [codes of failed turns](errors.md#failed-turns-and-jobs)."""
    message: str
    """Fit to show to the end user."""
    retryable: bool
    """Whether the same request may succeed later."""
    result: TurnResult
    setting: str | None = None
    """For the operator: the name of the setting behind the failure, if there is one."""


Delta = ThoughtDelta | AnswerDelta
Notice = MemoryCompacted | HistoryTruncated | TurnWaiting | TurnResumed | AgentChanged
LastEvent = TurnDone | Aborted | Error
Event = TurnStarted | Delta | ToolCallStart | ToolCallResult | Notice | Reset | LastEvent


def last_event(outcome: Outcome, result: TurnResult, failure: Failure | None) -> LastEvent:
    if failure:
        return Error(failure.code, failure.message, failure.retryable, result, failure.setting)
    return Aborted(result) if outcome == "aborted" else TurnDone(result)
