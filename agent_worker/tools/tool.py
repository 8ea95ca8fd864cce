"""The types that define a tool, whatever its source. `functions.py` makes one of a Python function."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any
from uuid import UUID

from shared.chats import Source
from shared.chats import ToolResult as ToolResult
from shared.notes.access import Reader
from shared.plugins.api import Context
from shared.plugins.running import context_for
from shared.text import estimate_tokens, to_json

if TYPE_CHECKING:
    import httpx
    from sqlalchemy.ext.asyncio import AsyncConnection

    from shared.backends import Backends


@dataclass(frozen=True, slots=True)
class SeenResult:
    """A successful tool call whose result the model was shown in full."""

    tool: str
    arguments: dict[str, Any]
    content: str
    sources: list[Source]


@dataclass(frozen=True, slots=True)
class ToolContext:
    """The user, chat and services for a tool call. The worker sets them, and the model cannot."""

    # The owner key, which holds the organisation too.
    user_id: str
    chat_id: UUID
    turn_id: UUID
    backends: "Backends"
    http: "httpx.AsyncClient"
    # How many estimated tokens the result may have, and still reach the model whole in the next request.
    result_tokens: int
    # The results that were whole in the request that led to this call, oldest first.
    seen: Sequence[SeenResult] = ()
    timezone: str = "UTC"
    # The folders that the agent's note tools reach, or None for all.
    folders: list[str] | None = None
    # Whether the user has approved this call, or the operator lets its tool run unasked.
    is_allowed: bool = False
    agent: str | None = None
    groups: tuple[str, ...] = ()
    admin: bool = False
    # By server, what gives the bearer token that names this user to it.
    tokens: Mapping[str, Callable[[], str]] = field(default_factory=dict)

    @property
    def reader(self) -> Reader:
        return Reader(self.user_id, self.groups, self.admin)

    def for_plugins(self) -> Context:
        return context_for(self.user_id, self.groups, self.agent, self.chat_id, self.turn_id)


class NeedsApproval(Exception):
    """Raised by a `Write` that needs the user's approval. The tool call runs again once approved."""


async def _nothing() -> None:
    pass


@dataclass(frozen=True, slots=True)
class Write:
    """A change to our own database. It commits together with its result, so it happens once.

    If `apply` raises an `ApiError`, its changes are undone and the model is given the message. A tool
    that only reads may give one too, to check something in the transaction that stores its result.
    With a `tool_result` hook it is applied, rolled back and applied again, and must give the same result.
    """

    apply: Callable[["AsyncConnection"], Awaitable[ToolResult]]
    after_commit: Callable[[], Awaitable[None]] = _nothing


class Effect(Enum):
    # Runs beside the round's other calls, and again after a takeover.
    NONE = auto()
    # Returns a `Write`. Runs in order with the round's other effects.
    WRITE = auto()
    # May change the world outside. Runs in order, and is never repeated.
    OUTSIDE = auto()
    # The turn's client runs it, while the turn waits.
    CLIENT = auto()
    # A sub-agent runs it as a turn of its own, beside the round's other calls.
    DELEGATE = auto()


# Given a call's arguments, raises or returns the error that running the tool would, and has no effect.
Check = Callable[[ToolContext, dict[str, Any]], Awaitable[ToolResult | None]]


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    effect: Effect
    run: Callable[[ToolContext, dict[str, Any]], Awaitable[ToolResult | Write]]
    # Whether a call waits for approval unless the operator says otherwise.
    asks_first: bool = False
    # None if only the tool's server can tell which arguments are valid.
    check: Check | None = None

    @cached_property
    def tokens(self) -> int:
        """The estimated size of its definition in a request."""
        return estimate_tokens(to_json([self.name, self.description, self.parameters]))
