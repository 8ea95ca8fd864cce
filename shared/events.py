"""The events of a turn's stream."""

from datetime import datetime
from typing import Any, Self
from uuid import UUID

from msgspec import UNSET, Struct, UnsetType

from shared.chats import Failure, MessageView, Outcome, Source, ToolCall, ToolResult, TurnResult
from shared.chats.views import WaitingCall
from shared.settings.named_agents import DEFAULT_AGENT


class TurnStarted(Struct, tag="turn_started"):
    turn_id: UUID
    chat_id: UUID
    session_id: UUID
    user_message_id: UUID
    model: str
    agent: str = DEFAULT_AGENT


class ThoughtDelta(Struct, tag="thought_delta"):
    text: str


class AnswerDelta(Struct, tag="answer_delta"):
    text: str


class ToolCallStart(Struct, tag="tool_call_start"):
    id: str
    name: str
    arguments: dict[str, Any]
    round: int
    # For a call to a sub-agent, that agent's turn.
    turn_id: UUID | UnsetType = UNSET


class ToolCallResult(Struct, tag="tool_call_result"):
    id: str
    name: str
    content: str
    is_error: bool
    duration_ms: int
    sources: list[Source]
    # False for a call that is known never to have started, such as one that was denied.
    was_run: bool = True
    turn_id: UUID | UnsetType = UNSET

    @classmethod
    def of(cls, call: ToolCall, result: ToolResult, turn_id: UUID | UnsetType = UNSET) -> Self:
        outcome = (result.content, result.is_error, result.duration_ms, result.sources, result.was_run)
        return cls(call.id, call.function, *outcome, turn_id)


class MemoryCompacted(Struct, tag="memory_compacted"):
    messages: int
    tokens_before: int
    tokens_after: int


class HistoryTruncated(Struct, tag="history_truncated"):
    """This many of the chat's oldest messages were neither sent to the model nor summarised."""

    messages: int


class TurnWaiting(Struct, tag="turn_waiting"):
    calls: list[WaitingCall]
    expires_at: datetime


class TurnResumed(Struct, tag="turn_resumed"):
    """The turn goes on after a wait. The gateway makes this event for each reader that saw `turn_waiting`."""


class AgentChanged(Struct, tag="agent_changed"):
    agent: str
    model: str


class Reset(Struct, tag="reset"):
    """A snapshot of the answer so far, which replaces earlier events. Deltas continue its last message."""

    messages: list[MessageView]

    @property
    def answer(self) -> str:
        return "".join(message.content for message in self.messages if message.role == "assistant")


class TurnDone(Struct, tag="turn_done"):
    result: TurnResult


class Aborted(Struct, tag="aborted"):
    result: TurnResult


class Error(Struct, tag="error", omit_defaults=True):
    code: str
    message: str
    retryable: bool
    result: TurnResult
    setting: str | None = None


Delta = ThoughtDelta | AnswerDelta
Notice = MemoryCompacted | HistoryTruncated | TurnWaiting | TurnResumed | AgentChanged
LastEvent = TurnDone | Aborted | Error
Event = TurnStarted | Delta | ToolCallStart | ToolCallResult | Notice | Reset | LastEvent


def last_event(outcome: Outcome, result: TurnResult, failure: Failure | None) -> LastEvent:
    if failure:
        return Error(failure.code, failure.message, failure.retryable, result, failure.setting)
    return Aborted(result) if outcome == "aborted" else TurnDone(result)
