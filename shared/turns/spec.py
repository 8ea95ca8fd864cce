"""All that is decided about a turn when it is accepted."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(slots=True, frozen=True)
class ClientTool:
    """A tool that the turn's client runs. A call to it makes the turn wait for the result."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(slots=True, kw_only=True)
class TurnSpec:
    """A protocol makes it, `accept` fills in what is left empty, and the worker decides nothing again."""

    agent: str = ""
    model: str = ""
    # The agent and the model that the request named, if any. `agent` and `model` are what the turn runs with.
    named_agent: str = ""
    named_model: str = ""
    # Whether the named agent takes the chat back even if the request before named it too, and it handed off.
    switch_agent: bool = False
    # The models that the user's limits allow, for a fallback or a handoff too. None allows all.
    allowed_models: list[str] | None = None
    # Whether a held turn goes on with the agent that the turn before it was handed over to.
    follows_handoffs: bool = False
    params: dict[str, Any] | None = None
    timezone: str = ""
    # `accept` moves this to the question, which all its answers share. A request that resumes the turn may
    # set it again, and the model then gets it in place of the question's.
    context: str = ""
    # The request's system messages, which follow the agent's prompt and the chat's own.
    instructions: str = ""
    # Whether a user who is no admin sent the turn. Their instructions do not outrank the agent's prompt.
    from_member: bool = False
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
    # Lets the turn be followed through the logs of all services.
    request_id: str | None = None
    # The span of the request that started the turn, if traces are on.
    traceparent: str | None = None
    if_busy: Literal["reject", "interrupt", "queue"] = "reject"
    on_disconnect: Literal["continue", "abort"] = "continue"
    # Whether the model remembers a turn that this client stops by hanging up or by sending again.
    keep_stopped: bool = False
    # False if the turn's chat is to be erased once the turn has ended.
    store: bool = True
    # How many of the answer's first rounds came with the request.
    given_rounds: int = 0
    # The limit on rounds leaves out so many, for a client whose every request is to have the whole limit.
    uncounted_rounds: int = 0
    # What a protocol keeps of each request that has started or resumed the turn, to repeat it in a response.
    echoes: list[dict[str, Any]] = field(default_factory=list)
    # A hash of a history's system messages without their dates and times. It tells equal histories apart.
    instructions_digest: str = ""
    # A hash of the newest request that started or resumed the turn, by which an SDK's retry is recognised.
    request_digest: str = ""

    def can_ask_about(self, tool_name: str) -> bool:
        """Tells whether the client can be asked to approve a call of this tool."""
        server = tool_name.partition("__")[0] if "__" in tool_name else ""
        return self.can_ask and (self.askable_servers is None or server in self.askable_servers)
