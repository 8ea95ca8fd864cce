"""The lines of a replay's file, which a worker writes and /openapi.json describes."""

from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from shared.chats import Failure, Usage

ReplayStatus = Literal["done", "aborted", "failed", "stopped"]
# Where a call's result came from: the old turn, a tool that only reads, or nowhere.
ResultOrigin = Literal["recorded", "live", "none"]


@dataclass(slots=True)
class ReplayCall:
    function: str
    arguments: dict[str, Any]
    result: ResultOrigin


@dataclass(slots=True, kw_only=True)
class ReplayAnswer:
    """The old or the new answer to a question."""

    status: ReplayStatus
    # Those that wrote the answer's last message.
    agent: str | None
    agent_version: int | None
    model: str | None
    answer: str
    tool_calls: list[ReplayCall]
    usage: Usage
    cost: float | None
    # The time of the model calls alone, since a replay waits for few tools and for no approval.
    time_ms: int


@dataclass(slots=True, kw_only=True)
class ReplayLine:
    """A line of a replay's file."""

    turn_id: UUID
    question: str
    old: ReplayAnswer
    new: ReplayAnswer
    # Why the new answer has `failed`, or was `stopped` at a call that has no record.
    error: Failure | None
