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
    """The tokens and cost of model calls. A turn's usage covers all its calls, summaries included."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that the provider read from its cache."""
    cache_write_tokens: int = 0
    """The part of `prompt_tokens` that the provider wrote to its cache."""
    reasoning_tokens: int = 0
    """The part of `completion_tokens` that was reasoning."""
    cost: float | None = None
    """In the currency of the model's `prices`. Null for a model without prices."""
    estimated: bool = False
    """True if the provider left some tokens uncounted, so that they were estimated."""


@dataclass(slots=True)
class MemoryUse:
    """How full the context window is."""

    used: int
    """Tokens of history that the model is sent."""
    budget: int
    """Past this many tokens, older messages are summarised."""


@dataclass(slots=True)
class Failure:
    """Why a turn or a job failed.

    A turn can also fail with the code of a refused request, such as `token_limit`, `cost_limit` or
    `model_not_allowed` if that came about after it was accepted, or `blocked` from an `output` hook.
    """

    code: str
    message: str
    """Fit to show to the end user."""
    retryable: bool
    """Whether the same request may succeed later."""
    setting: str | None = None
    """For the operator: the name of the setting behind the failure, if there is one."""


@dataclass(slots=True)
class WaitingCall:
    """A tool call that a turn waits for."""

    id: str
    name: str
    arguments: dict[str, Any]
    needs: Needs
    """The user's `approval`, or the `result` of a tool that the client runs."""


@dataclass(slots=True)
class Version:
    """A message's place among the alternatives that edits and regenerations have made.

    Versions are the sessions below one message, of any role: a question that is asked in place of a deleted
    answer is a version of it.
    """

    index: int
    count: int


@dataclass(slots=True)
class AttachmentView:
    id: UUID
    name: str
    media_type: str
    size: int
    """In bytes."""


@dataclass(slots=True)
class Feedback:
    rating: Rating
    comment: str | None
    share: bool = False
    """Whether admins may inspect and replay the answer's turn."""


@dataclass(slots=True, kw_only=True)
class MessageView:
    """A stored message as clients see it, with its position among its alternative versions."""

    id: UUID
    parent_id: UUID | None
    """The message before it. Only the root, which is the system message, has none."""
    session_id: UUID
    """Messages that share it are shown as one bubble: a question, or all that one turn produced."""
    turn_id: UUID | None
    """Only an answer's messages have one, since a question can have many turns."""
    role: Role
    content: str
    attachments: list[AttachmentView] = field(default_factory=list)
    context: str | None = None
    """What the application sent with a question, such as the page that the user was on."""
    reasoning: str | None = None
    agent: str | None = None
    agent_version: int | None = None
    agent_source: AgentSource | None = None
    """Whether the agent is from the settings file or is the organisation's own."""
    model_id: str | None = None
    """The name of the model that wrote it."""
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    """On a tool message, the call that it answers."""
    sources: list[Source] = field(default_factory=list)
    """What a tool returned. An answer's last message has those of the whole turn."""
    changed_notes: list[str] = field(default_factory=list)
    """On an answer's last message, the paths of the notes that its turn changed and no undo has restored."""
    feedback: Feedback | None = None
    status: Outcome = "done"
    """How its turn ended."""
    error: Failure | None = None
    """On a failed answer's last message."""
    in_memory: bool = True
    """False if later turns do not send it to the model, as after an abort or a failure."""
    is_active: bool = True
    """Whether it is the chosen one among its parent's children."""
    version: Version
    editor_id: str | None = None
    """The user who made this version by an edit."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """A question has `custom_data`, which is the request's `metadata`. A tool message has `is_error` and
    `performance`. An assistant message has `custom_data`, `generation_params`, its own round's `token_usage`
    and `performance` and, if it was continued after a break, those places as character offsets in
    `joined_at`. An answer's last message also has `tool_stats`, `finish_reason`, `messages_left_out` unless
    it is 0, and `compaction` with the fields of the turn's last `memory_compacted`.
    """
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
    """What a turn produced, however it ended."""

    answer: str
    """The whole text. It equals what a reader has who applied every `answer_delta` and `reset`."""
    message_id: UUID | None
    """The answer's last message. Null for a queued send that ended before it started."""
    agent: str | None = None
    """The agent that finished the answer."""
    agent_version: int | None = None
    agent_source: AgentSource | None = None
    finish_reason: str | None
    """Why it ended, such as `stop`, `aborted` or `error`. `length`, `content_filter` and `max_rounds` mean
    that the answer was cut off."""
    rounds: int
    """How many model calls answered or asked for tools."""
    tool_calls: int
    """How many tools were called."""
    usage: Usage
    sources: list[Source]
    """The notes and web pages that the turn's tools returned."""
    citations: list[Citation] = field(default_factory=list)
    """Each place where `answer` cites one of `sources`."""
    memory: MemoryUse | None
    notes_changed: int = 0
    """How many notes the turn created, changed or deleted, and an undo would restore as it ends."""
    messages_left_out: int = 0
    """How many old messages did not fit the model's request, and were left out without a summary."""
    output: Any = None
    """With an `output_schema`, the answer as a checked value."""
