"""The steps that a scripted reply is made of."""

import asyncio
import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    """The model calls a tool. Several calls in one reply make one round."""

    name: str
    """The tool's name."""
    arguments: dict[str, Any] | str = field(default_factory=dict)
    """The arguments. A string is sent as it is, so it can be broken JSON."""
    id: str | None = None
    """The call's id. By default it gets a new one."""


@dataclass
class Think:
    """The model reasons before it answers."""

    text: str
    """The reasoning."""


@dataclass
class Refuse:
    """The provider answers with an HTTP error or, once the reply has begun, with an error event."""

    status: int
    """The HTTP status. After a transient one, such as 429 or 503, the retry takes the next reply."""
    message: str
    """The error's message."""
    code: str | None = None
    """The provider's code for the error."""
    headers: dict[str, str] | None = None
    """Headers of the response, such as `Retry-After`."""


@dataclass
class Finish:
    """Sets the reply's finish reason, which is otherwise `stop` or `tool_calls`."""

    reason: str
    """Such as `length` or `content_filter`."""


@dataclass
class Raw:
    """Writes these bytes to the stream as they are."""

    data: bytes


class Break:
    """Drops the connection, after the headers."""


class Stale:
    """Drops the connection with no reply begun, like a server that was already closing it."""


class End:
    """Ends the body cleanly here: no finish reason, no usage, no `[DONE]`."""


# A `str` is a piece of the answer, a number a pause in seconds, and an event a wait until it is set.
Step = (str | int | float | threading.Event | asyncio.Event) | (
    Call | Think | Refuse | Finish | Raw | Break | Stale | End
)
Reply = Step | list[Step]
