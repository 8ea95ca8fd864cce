"""The type of a turn's events. Their classes are in `anabranch_client.models`."""

from typing import Any, Literal, TypeAlias, get_args

from anabranch_client import models
from anabranch_client._base import Model


class UnknownEvent(Model):
    """An event of a newer gateway, whose type this client does not know."""

    type: Literal["unknown"] = "unknown"
    """Always `unknown`, so that a type checker can tell the events apart by `type`."""
    data: dict[str, Any]
    """The event as it was sent, with its own `type`."""


TurnEvent: TypeAlias = models.Event | UnknownEvent

EVENT_CLASSES: dict[str, type[models.Event]] = {
    get_args(each.__annotations__["type"])[0]: each for each in get_args(models.Event)
}
