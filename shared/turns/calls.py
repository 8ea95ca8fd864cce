"""The state of a turn's tool calls: what a waiting one needs, what was decided, and whether it started."""

from dataclasses import dataclass

from shared.chats.messages import Attachment, ToolResult
from shared.chats.views import Needs

_OWN_PREFIX = "anabranch__"


@dataclass(slots=True)
class Wait:
    """One time that a turn has waited: the attempt that left it so, and what each call needed, by its id."""

    attempt: int
    needs: dict[str, Needs]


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
    # Set before an outside call starts, so that it runs at most once, whoever dies.
    started: bool = False


def prefixed_name(name: str) -> str:
    """Gives the name under which one of the agent's tools is offered if a client's tool has its usual one."""
    return _OWN_PREFIX + name


def unprefixed_name(name: str) -> str:
    """Undoes `prefixed_name`. Rules that go by a tool's name must use this one."""
    return name.removeprefix(_OWN_PREFIX)
