"""The JSON in which clients see a stored message and the result of a turn."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from shared.chats.citations import Citation
from shared.chats.columns import stored_result
from shared.chats.messages import Role, Source, ToolCall, ToolResult
from shared.owners import AgentSource

Outcome = Literal["done", "aborted", "failed"]
Rating = Literal["up", "down"]
Needs = Literal["approval", "result"]


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    # The parts of the prompt that were read from the provider's cache, and written to it.
    cached_tokens: int = 0
    cache_write_tokens: int = 0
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
class WaitingCall:
    id: str
    name: str
    arguments: dict[str, Any]
    needs: Needs


@dataclass(slots=True)
class Version:
    index: int
    count: int


@dataclass(slots=True)
class AttachmentView:
    id: UUID
    name: str
    media_type: str
    size: int


@dataclass(slots=True)
class Feedback:
    rating: Rating
    comment: str | None
    # Whether admins may inspect and replay the answer's turn.
    share: bool = False


@dataclass(slots=True, kw_only=True)
class MessageView:
    """A stored message as clients see it, with its position among its alternative versions."""

    id: UUID
    parent_id: UUID | None
    session_id: UUID
    turn_id: UUID | None
    role: Role
    content: str
    attachments: list[AttachmentView] = field(default_factory=list)
    context: str | None = None
    reasoning: str | None = None
    agent: str | None = None
    agent_version: int | None = None
    agent_source: AgentSource | None = None
    model_id: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    sources: list[Source] = field(default_factory=list)
    # On an answer's last message, the paths of the notes that its turn changed and no undo has restored.
    changed_notes: list[str] = field(default_factory=list)
    feedback: Feedback | None = None
    status: Outcome = "done"
    error: Failure | None = None
    in_memory: bool = True
    is_active: bool = True
    version: Version
    editor_id: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: datetime
    deleted_at: datetime | None = None

    @property
    def result(self) -> ToolResult | None:
        """The result of a tool message."""
        if self.tool_call_id is None:
            return None
        return stored_result(self.tool_call_id, self.content, self.metadata, self.sources)


@dataclass(slots=True, kw_only=True)
class TurnResult:
    answer: str
    # None for a turn that ended while it was held, and so stored no message.
    message_id: UUID | None
    # The agent that finished the answer.
    agent: str | None = None
    agent_version: int | None = None
    agent_source: AgentSource | None = None
    finish_reason: str | None
    rounds: int
    tool_calls: int
    usage: Usage
    sources: list[Source]
    # Each place where `answer` cites one of `sources`.
    citations: list[Citation] = field(default_factory=list)
    memory: MemoryUse | None
    # How many notes the turn created, changed or deleted, and an undo would restore as it ends.
    notes_changed: int = 0
    # How many old messages did not fit the model's request, and were left out without a summary.
    messages_left_out: int = 0
    # With an `output_schema`, the answer as a checked value.
    output: Any = None
