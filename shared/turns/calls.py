"""The state of a turn's tool calls: what a waiting one needs, what was decided, and whether it started."""

from dataclasses import dataclass

from shared.chats.messages import Attachment, ToolResult
from shared.chats.views import Needs

_OWN_PREFIX = "anabranch__"


@dataclass(slots=True)
class Wait:
    """One pause of a turn: the attempt that paused it, and what each tool call needed, by call id."""

    attempt: int
    needs: dict[str, Needs]
    # The round whose calls were open, counted from 1. Release 0.2.0 did not store it.
    round: int = 0


@dataclass(slots=True, frozen=True, kw_only=True)
class Decision:
    """A person's approval or denial, or the result of a tool that the client has run."""

    approve: bool | None = None
    reason: str | None = None
    result: ToolResult | None = None
    # The files of a result. They are stored on its tool message, and not with the decision.
    attachments: tuple[Attachment, ...] = ()

    @property
    def settles(self) -> Needs:
        return "result" if self.approve is None else "approval"


@dataclass(slots=True, frozen=True)
class CallState:
    decision: Decision | None = None
    # Set before a call with external effects starts, so that it never runs twice, even after a crash.
    started: bool = False


def prefixed_name(name: str) -> str:
    """Returns the name under which an agent's tool is offered when a client's tool has the same name."""
    return _OWN_PREFIX + name


def unprefixed_name(name: str) -> str:
    """Returns a tool's name without the prefix of `prefixed_name`. Rules on tool names must use this."""
    return name.removeprefix(_OWN_PREFIX)
