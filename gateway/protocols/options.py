"""The options of a turn, which every protocol takes."""

from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from fastapi import Header
from pydantic import AfterValidator, Field

from gateway.bodies import JsonObject
from shared.turns.spec import TurnSpec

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
IdempotencyKey = Annotated[
    str | None, Header(max_length=1024, description="The same user, key, route and body get the same turn.")
]


class Params(JsonObject):
    """Only those that are given are sent to the model."""

    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1, le=10_000_000)
    top_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)


class TurnOptions(JsonObject):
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

    def spec(self) -> TurnSpec:
        return TurnSpec(
            model=self.model or "",
            params=self.params.model_dump(exclude_none=True) if self.params else None,
            timezone=self.timezone or "",
            custom_data=self.metadata,
            if_busy=self.if_busy,
            on_disconnect=self.on_disconnect,
        )
