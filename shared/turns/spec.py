"""All that is decided about a turn when it is accepted."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(slots=True, kw_only=True)
class TurnSpec:
    """A protocol makes it, `accept` fills in what is left empty, and the worker decides nothing again."""

    model: str = ""
    params: dict[str, Any] | None = None
    timezone: str = ""
    # The caller's own metadata.
    custom_data: dict[str, Any] | None = None
    # Lets the turn be followed through the logs of all services.
    request_id: str | None = None
    if_busy: Literal["reject", "interrupt"] = "reject"
    on_disconnect: Literal["continue", "abort"] = "continue"
    # Whether the model remembers a turn that this client stops by hanging up or by sending again.
    keep_stopped: bool = False
