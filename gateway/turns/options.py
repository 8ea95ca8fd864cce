"""The options of a turn, which every protocol takes."""

from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from fastapi import Header
from pydantic import AfterValidator, Field

from gateway.bodies import JsonObject
from gateway.turns.credentials import GivenCredentials
from shared.accepting import TurnRequest
from shared.turns.handoffs import HANDOFF_PREFIX
from shared.turns.spec import ClientTool

# Some systems list their own zone, which differs from one machine to the next.
_TIME_ZONES = available_timezones() - {"localtime"}


def _not_blank(message: str) -> str:
    if not message.strip():
        raise ValueError("is empty; write something")
    return message


def known_zone(name: str) -> str:
    if name not in _TIME_ZONES:
        raise ValueError("is no time zone; use an IANA name, such as Europe/Paris")
    return name


TimeZone = Annotated[str, AfterValidator(known_zone)]
MessageText = Annotated[str, AfterValidator(_not_blank), Field(json_schema_extra={"minLength": 1})]
IdempotencyKey = Annotated[
    str | None, Header(max_length=1024, description="The same user, key, route and body get the same turn.")
]


class Params(JsonObject):
    """Generation parameters. Those that are set are sent to the model, as far as it supports them."""

    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1, le=10_000_000)
    top_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] | None = Field(None, max_length=16)
    """The answer ends before the first of these that the model writes."""
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    parallel_tool_calls: bool | None = None
    """With false the model makes at most one tool call in a round."""


class ToolDeclaration(JsonObject):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """A JSON Schema of an object."""


def _distinct(tools: list[ToolDeclaration]) -> list[ToolDeclaration]:
    names = [tool.name for tool in tools]
    if len(set(names)) < len(names) or any(name.startswith(HANDOFF_PREFIX) for name in names):
        raise ValueError(f"each tool needs a name of its own, which does not begin with {HANDOFF_PREFIX}")
    return tools


class TurnOptions(JsonObject):
    agent: str | None = None
    """A name from `GET /v1/agents`, or NAME@VERSION. By default, that of the last or the replaced answer."""
    switch_agent: bool = False
    """Return to `agent` after it has handed off. Without this, naming it again changes nothing."""
    model: str | None = None
    """A name from `GET /v1/models`. By default, that of the last answer or of the one that is replaced."""
    params: Params | None = None
    timezone: TimeZone | None = None
    """An IANA name, which the chat remembers. The model is told the date there, or else in UTC."""
    context: str | None = None
    """Text from your application, such as the page that the user is on.

    The model gets it before the question, marked as data, in this turn and in later ones. It is stored as the
    message's `context`, and is not part of its `content`.
    """
    tools: (
        Annotated[list[ToolDeclaration], Field(fail_fast=True, max_length=100), AfterValidator(_distinct)]
        | None
    ) = None
    """Tools that your client runs. A call to one makes the turn wait for its result."""
    credentials: GivenCredentials = None
    """The user's bearer tokens, by the name of the tool server. They serve this turn alone."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that the answer must fit. The checked value is `result.output`.

    The model may call tools first, and may put the JSON in a code fence or after a sentence. An answer that
    does not fit is taken back with a `reset` and asked for once more; then the turn fails as
    `invalid_output`. The schema cannot refer to another document, and a check may take 5 seconds of CPU and
    80 MiB.
    """
    metadata: dict[str, Any] | None = None
    """The caller's own. It is kept on the question and the answer as `custom_data`."""
    private: bool = False
    """Makes a new chat private: it neither reads nor makes memories, and other chats do not find it.

    A chat cannot become private later; that gets 409 `not_private`.
    """
    stream: bool = True
    """With false the answer is 202 and the turn, at once."""
    wait: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """With `stream: false`, the seconds to wait for the turn to end or to wait. The answer is then 200."""
    on_disconnect: Literal["continue", "abort"] = "continue"
    """Whether the turn continues if this request's connection closes. Other readers do not count."""
    if_busy: Literal["reject", "interrupt", "queue"] = "reject"
    """What happens if the chat has a live turn: this one is refused, interrupts it, or is queued behind it.
    """

    def turn_request(self) -> TurnRequest:
        return TurnRequest(
            agent=self.agent or "",
            switch_agent=self.switch_agent,
            model=self.model or "",
            context=self.context or "",
            tools=[ClientTool(each.name, each.description, each.parameters) for each in self.tools or ()],
            output_schema=self.output_schema,
            params=self.params.model_dump(exclude_none=True) if self.params else None,
            timezone=self.timezone or "",
            custom_data=self.metadata,
            if_busy=self.if_busy,
            private=self.private,
            credentials=self.credentials,
            on_disconnect=self.on_disconnect,
        )
