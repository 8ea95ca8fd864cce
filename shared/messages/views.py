"""The JSON in which clients see a stored message and the result of a turn."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from shared.messages.parts import Role, Source, ToolCall

Outcome = Literal["done", "aborted", "failed"]


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    estimated: bool = False


@dataclass(slots=True)
class MemoryUse:
    used: int
    budget: int


@dataclass(slots=True)
class Failure:
    code: str
    message: str
    retryable: bool
    # For the operator: the name of the setting behind the failure, if there is one.
    setting: str | None = None


@dataclass(slots=True)
class Version:
    index: int
    count: int


@dataclass(slots=True, kw_only=True)
class MessageView:
    """A row of the tree, with its place among its versions."""

    id: UUID
    parent_id: UUID | None
    session_id: UUID
    turn_id: UUID | None
    role: Role
    content: str
    reasoning: str | None = None
    model_id: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    sources: list[Source] = field(default_factory=list)
    status: Outcome = "done"
    error: Failure | None = None
    in_memory: bool = True
    is_active: bool = True
    version: Version
    editor_id: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: datetime
    deleted_at: datetime | None = None


@dataclass(slots=True, kw_only=True)
class TurnResult:
    answer: str
    message_id: UUID
    finish_reason: str | None
    rounds: int
    tool_calls: int
    usage: Usage
    sources: list[Source]
    memory: MemoryUse | None
