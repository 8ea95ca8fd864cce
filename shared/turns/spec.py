"""Everything that is decided about a turn when it is accepted. It is stored as JSON, without its defaults."""

from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from msgspec import Struct, field

from shared.settings.named_agents import AgentPin


@dataclass(slots=True, frozen=True)
class ClientTool:
    """A tool that the turn's client runs. A call to it makes the turn wait for the result."""

    name: str
    description: str
    parameters: dict[str, Any]


class ProtocolState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a protocol keeps about a turn for its own later requests. No worker reads it."""

    # For each request that started or resumed the turn, the fields that its response repeats.
    echoes: list[dict[str, Any]] = field(default_factory=list)
    # A hash of a history's system messages without their dates and times. It tells equal histories apart.
    instructions_digest: str = ""
    # A hash of the newest request that started or resumed the turn, by which an SDK's retry is recognised.
    request_digest: str = ""


class TurnSettings(Struct, kw_only=True, omit_defaults=True):
    """The fields that pass unchanged from a client's `TurnRequest` into the `TurnSpec`."""

    # The request's system messages, which follow the agent's prompt and the chat's own.
    instructions: str = ""
    tools: list[ClientTool] = field(default_factory=list)
    # Whether the model must call a tool, and may not answer in text.
    must_call_tool: bool = False
    # With `must_call_tool`, the one tool that it must call. Empty leaves the choice to the model.
    required_tool: str = ""
    output_schema: dict[str, Any] | None = None
    # Whether the client can only append text. An answer that breaks off is then continued, not begun again.
    append_only: bool = False
    # The start of the answer, as the client has written it. It is stored with what the model adds.
    prefill: str = ""
    # False for a protocol that has no way to ask for an approval. A call that needs one is then not run.
    can_ask: bool = True
    # The only servers whose calls the client can be asked about, with "" for built-in tools. None is all.
    askable_servers: list[str] | None = None
    # How often tools other than the client's may run in the counted rounds. With 0 none is offered.
    max_own_calls: int | None = None
    # The caller's own metadata.
    custom_data: dict[str, Any] | None = None
    on_disconnect: Literal["continue", "abort"] = "continue"
    # Whether the model remembers a turn that this client stops by hanging up or by sending again.
    keep_stopped: bool = False
    # False if the turn's chat is to be erased once the turn has ended.
    store: bool = True
    protocol: ProtocolState = ProtocolState()
    # For a sub-agent's turn, the turn that gave it its task.
    parent_id: UUID | None = None


class TurnSpec(TurnSettings, frozen=True, kw_only=True):  # type: ignore[misc]
    """What a turn runs with. The worker decides none of this again."""

    agent: str = ""
    model: str = ""
    # The version of its first agent, and then that of each agent that it was handed to.
    pins: list[AgentPin] = field(default_factory=list)
    # The revision of the organisation's catalogue as the turn was accepted.
    catalogue_revision: UUID | None = None
    # The agent and the model that the request named, if any.
    named_agent: str = ""
    named_model: str = ""
    # The models that the user's limits allow, for a fallback or a handoff too. None allows all.
    allowed_models: list[str] | None = None
    # Whether a held turn goes on with the agent that the turn before it was handed over to.
    follows_handoffs: bool = False
    # The generation parameters, such as `temperature`.
    params: dict[str, Any] | None = field(default_factory=dict)
    timezone: str = "UTC"
    # Set by a request that resumed the turn. The model gets it in place of the question's own context.
    context: str = ""
    # Whether the request that started or last resumed the turn came from a user who is no admin. Their
    # instructions do not outrank the agent's prompt, and a note's `readers` apply to them.
    from_member: bool = False
    # The user's groups, both stored and from their JWT, as of the request that started or last resumed it.
    groups: list[str] = field(default_factory=list)
    # Lets the turn be followed through the logs of all services.
    request_id: str | None = None
    # The span of the request that started the turn, if traces are on.
    traceparent: str | None = None
    # How many of the answer's first rounds came with the request.
    given_rounds: int = 0
    # How many rounds the limit on rounds leaves out, for a client whose every request gets the whole limit.
    uncounted_rounds: int = 0

    def pin_of(self, agent: str | None) -> AgentPin | None:
        """Returns the version that this agent last ran as. A turn from release 0.2.0 has none."""
        return next((pin for pin in reversed(self.pins) if pin.agent == agent), None)

    def version_columns(self, agent: str | None) -> dict[str, Any]:
        """Returns the columns that say which version of this agent wrote a message or called a model."""
        pin = self.pin_of(agent)
        return {"agent_version": pin and pin.version, "agent_source": pin and pin.source}

    def can_ask_about(self, tool_name: str) -> bool:
        """Tells whether the client can be asked to approve a call of this tool."""
        server = tool_name.partition("__")[0] if "__" in tool_name else ""
        return self.can_ask and (self.askable_servers is None or server in self.askable_servers)
