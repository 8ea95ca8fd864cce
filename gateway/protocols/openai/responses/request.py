"""The body of `POST /v1/responses`."""

import time
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Base64Str, BaseModel, BeforeValidator, Field

from gateway.auth.authenticator import User
from gateway.protocols.openai.common import (
    CommonOptions,
    Content,
    OpenAiRequest,
    call_of,
    files_of,
    text_of,
)
from gateway.protocols.openai.responses.tools import (
    CUSTOM_INPUT,
    Tool,
    askable_servers,
    call_forms,
    declarations,
    flat_name,
    functions_of,
)
from gateway.state import Gateway
from gateway.turns.client_list import Items
from gateway.turns.histories import History
from shared.accepting import TurnRequest
from shared.errors import Invalid
from shared.settings.limits import Limits
from shared.sizes import check_json_size
from shared.text import clean, to_json
from shared.turns.calls import Decision

# The fields that a response repeats from its request.
_ECHOED = {
    *("model", "instructions", "previous_response_id", "background", "tool_choice", "parallel_tool_calls"),
    *("temperature", "top_p", "frequency_penalty", "presence_penalty", "max_output_tokens", "metadata"),
    "max_tool_calls",
}


class MessageItem(BaseModel):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class FunctionCallItem(BaseModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str = ""


class CustomCallItem(BaseModel):
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    namespace: str | None = None
    input: str = ""

    @property
    def arguments(self) -> str:
        return to_json({CUSTOM_INPUT: self.input})


class FunctionOutputItem(BaseModel):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Content


class ApprovalItem(BaseModel):
    type: Literal["mcp_approval_response"]
    approval_request_id: str
    approve: bool = Field(strict=True)
    reason: str | None = Field(None, max_length=2000)


class EchoedItem(BaseModel):
    """An output item that the client sends back. The stored turn has all that it says."""

    type: Literal["reasoning", "mcp_approval_request", "web_search_call"]


class Reference(BaseModel):
    """An input item that refers to an item of an earlier output by its id."""

    type: Literal["item_reference"]
    id: str


class CompactionItem(BaseModel):
    """A summary that replaces earlier conversation. It is only Base64, since the client may read it."""

    type: Literal["compaction"]
    summary: Base64Str = Field(alias="encrypted_content")


def _as_items(sent: Any) -> Any:
    if isinstance(sent, str):
        sent = [{"role": "user", "content": sent}]
    if not isinstance(sent, list):
        return sent
    return [
        each | {"type": each.get("type") or "message"} if isinstance(each, dict) else each for each in sent
    ]


Item = Annotated[
    MessageItem
    | FunctionCallItem
    | CustomCallItem
    | FunctionOutputItem
    | ApprovalItem
    | EchoedItem
    | Reference
    | CompactionItem,
    Field(discriminator="type"),
]


Input = Annotated[Items[Item], BeforeValidator(_as_items, json_schema_input_type=str | list[Item])]


class ReasoningOptions(BaseModel):
    effort: str | None = None


class TextFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = Field("output", max_length=64)
    definition: dict[str, Any] = Field(default_factory=dict, alias="schema")

    def output_schema(self) -> dict[str, Any] | None:
        return {"text": None, "json_object": {"type": "object"}, "json_schema": self.definition}[self.type]

    def echo(self) -> dict[str, Any]:
        if self.type != "json_schema":
            return {"type": self.type}
        return {
            "type": self.type,
            "name": self.name,
            "description": None,
            "schema": self.definition,
            "strict": True,
        }


class TextOptions(BaseModel):
    format: TextFormat | None = None


class ResponseRequest(OpenAiRequest):
    unsupported: ClassVar[dict[str, list[Any]]] = {
        name: [] for name in ("conversation", "prompt", "top_logprobs")
    }

    input: Input
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: Annotated[Items[Tool], Field(max_length=200)] | None = None
    reasoning: ReasoningOptions | None = None
    text: TextOptions | None = None
    max_output_tokens: int | None = Field(None, ge=1, le=10_000_000)
    max_tool_calls: int | None = Field(None, ge=0, le=10_000)
    """How often the agent's own tools may run for this response."""
    background: bool | None = None
    """Answer at once, and let the turn go on when the client hangs up."""
    include: Items[str] | None = None

    @property
    def is_streamed(self) -> bool:
        # A response in the background can be streamed later.
        return bool(self.stream or self.background)

    def read(
        self, gateway: Gateway, user: User, history: History, user_agent: str, request_digest: str
    ) -> TurnRequest:
        """Adds the input to `history`, which is the previous response's or empty, and returns the request."""
        if self.background and self.store is False:
            raise Invalid(
                "invalid_request", "`background` needs `store`, or the response could never be read."
            )
        if "message.output_text.logprobs" in (self.include or ()):
            raise Invalid(
                "unsupported_parameter", "`include` cannot have log probabilities here. Leave them out."
            )
        history.end_user = self.end_user(gateway)
        for item in self.input:
            _add(item, history, gateway.settings)
        text_format = (self.text and self.text.format) or TextFormat.model_validate({})
        # System messages are items of the conversation, and stay with it. `instructions` are for one request.
        earlier = history.echo["standing"] if history.echo else []
        standing = list(dict.fromkeys([*earlier, *history.instructions]))
        tools, effort = self.tools or [], self.reasoning and self.reasoning.effort
        check_json_size("`tool_choice`", self.tool_choice, gateway.settings, "max_metadata_bytes")
        fields = self.model_dump(include=_ECHOED, exclude_none=True)
        fields |= {"created_at": int(time.time()), "text": {"format": text_format.echo()}}
        if effort:
            fields["reasoning"] = {"effort": effort, "summary": None}
        # Plain functions are repeated from the spec, which has them already.
        if forms := call_forms(tools):
            fields["tools"] = declarations(tools)
            check_json_size("The tools", fields["tools"], gateway.settings, "max_schema_bytes")
        asked = CommonOptions(
            instructions=[self.instructions or "", *standing],
            functions=functions_of(tools),
            chosen=self._chosen(),
            output_schema=text_format.output_schema(),
            params={"max_tokens": self.max_output_tokens, "reasoning_effort": effort},
            request_digest=request_digest,
            echoes=[{"fields": fields, "standing": standing, "call_forms": forms}],
        )
        request = self.turn_request(gateway, user, asked)
        if request.max_own_calls is None:
            request.max_own_calls = self.max_tool_calls
        request.askable_servers = askable_servers(tools, user_agent)
        request.on_disconnect = "continue" if self.background else "abort"
        return request

    def _chosen(self) -> str | None:
        """Returns the function that `tool_choice` names."""
        choice = self.tool_choice if isinstance(self.tool_choice, dict) else {}
        name = choice.get("name")
        return flat_name(choice.get("namespace"), name) if isinstance(name, str) else None


def _add(item: Item, history: History, limits: Limits) -> None:
    match item:
        case MessageItem(role="user"):
            history.add_question(text_of(item.content), files_of(item.content))
        case MessageItem(role="assistant"):
            history.add_answer(text_of(item.content), [])
        case MessageItem():
            history.instructions.append(text_of(item.content))
        case FunctionCallItem() | CustomCallItem():
            name = flat_name(item.namespace, item.name)
            history.add_answer("", [call_of(item.call_id, name, item.arguments, limits)])
        case FunctionOutputItem():
            history.add_result(item.call_id, text_of(item.output), files_of(item.output))
        case ApprovalItem():
            reason = None if item.approve else item.reason
            history.decisions[item.approval_request_id] = Decision(approve=item.approve, reason=reason)
        case CompactionItem():
            history.add_summary(clean(item.summary))
        case EchoedItem(type="mcp_approval_request"):
            # What came before this item settled an earlier wait.
            history.decisions = {}
