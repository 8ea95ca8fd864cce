"""What the turn routes take and give."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal
from uuid import UUID
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field

from gateway.bodies import JsonObject
from gateway.turns.store import Turn

# Some systems list their own zone, which differs from one machine to the next.
_TIME_ZONES = available_timezones() - {"localtime"}


def _not_blank(message: str) -> str:
    if not message.strip():
        raise ValueError("is empty; write something")
    return message


def _known_zone(name: str) -> str:
    if name not in _TIME_ZONES:
        raise ValueError("is no time zone; use an IANA name, such as Europe/Paris")
    return name


MessageText = Annotated[str, AfterValidator(_not_blank), Field(json_schema_extra={"minLength": 1})]


class Params(JsonObject):
    """Only those that are given are sent to the model."""

    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1, le=10_000_000)
    top_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)


class TurnOptions(JsonObject):
    # Whether the model remembers a turn that this kind of client stops by hanging up or by sending again.
    remembers_stopped_turns: ClassVar[bool] = False

    model: str | None = None
    """A name from `GET /v1/models`. By default, that of the last answer or of the one that is replaced."""
    params: Params | None = None
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """An IANA name, which the chat remembers. The model is told the date there, or else in UTC."""
    metadata: dict[str, Any] | None = None
    """The caller's own. It is kept on the question and the answer as `custom_data`."""
    stream: bool = True
    """With false the answer is 202 and the turn, at once."""
    on_disconnect: Literal["continue", "abort"] = "continue"
    if_busy: Literal["reject", "interrupt"] = "reject"


class TurnCreate(TurnOptions):
    message: MessageText
    chat_id: UUID | None = None
    """Without it, a chat is started."""
    parent_id: UUID | None = None
    """The request is refused unless this is the chat's newest message."""


class MessageEdit(TurnOptions):
    message: MessageText


class TurnAbort(JsonObject):
    keep: bool = False
    """Let the model remember the question and the partial answer."""


@dataclass(slots=True, kw_only=True)
class TurnState(Turn):
    events_url: str
