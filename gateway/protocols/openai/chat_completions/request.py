"""The body of `POST /v1/chat/completions`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field

from gateway.auth.authenticator import User
from gateway.protocols.openai.common import (
    CommonOptions,
    Content,
    Function,
    OpenAiRequest,
    call_of,
    files_of,
    text_of,
)
from gateway.state import Gateway
from gateway.turns.client_list import Items
from gateway.turns.histories import History
from shared.accepting import TurnRequest
from shared.settings.limits import Limits

_TokenCount = Annotated[int, Field(ge=1, le=10_000_000)]


class CalledFunction(BaseModel):
    name: str
    arguments: str = ""


class ChatToolCall(BaseModel):
    id: str
    function: CalledFunction


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = Field(default_factory=list)
    tool_calls: Items[ChatToolCall] | None = None
    tool_call_id: str | None = None

    def add_to(self, history: History, limits: Limits) -> None:
        match self.role:
            case "system" | "developer":
                history.instructions.append(text_of(self.content))
            case "user":
                history.add_question(text_of(self.content), files_of(self.content))
            case "assistant":
                calls = [
                    call_of(c.id, c.function.name, c.function.arguments, limits)
                    for c in self.tool_calls or ()
                ]
                history.add_answer(text_of(self.content), calls)
            case "tool":
                history.add_result(self.tool_call_id or "", text_of(self.content), files_of(self.content))


class ChatTool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


class NamedSchema(BaseModel):
    definition: dict[str, Any] = Field(default_factory=dict, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def output_schema(self) -> dict[str, Any] | None:
        if self.type == "json_schema" and self.json_schema:
            return self.json_schema.definition
        return None if self.type == "text" else {"type": "object"}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatCompletionRequest(OpenAiRequest):
    unsupported: ClassVar[dict[str, list[Any]]] = {
        "n": [1],
        "modalities": [["text"]],
        **{name: [] for name in ("logprobs", "top_logprobs", "logit_bias", "audio", "functions")},
    }

    messages: Items[ChatMessage]
    tools: Items[ChatTool] | None = None
    response_format: ResponseFormat | None = None
    max_completion_tokens: _TokenCount | None = None
    max_tokens: _TokenCount | None = None
    stop: str | Items[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    stream_options: StreamOptions | None = None

    @property
    def streams_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def read(self, gateway: Gateway, user: User, request_digest: str) -> tuple[TurnRequest, History]:
        history = History(end_user=self.end_user(gateway))
        for message in self.messages:
            message.add_to(history, gateway.settings)
        chosen = self.tool_choice.get("function") if isinstance(self.tool_choice, dict) else None
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        asked = CommonOptions(
            instructions=history.instructions,
            functions=[tool.function for tool in self.tools or ()],
            chosen=chosen.get("name") if isinstance(chosen, dict) else None,
            output_schema=self.response_format.output_schema() if self.response_format else None,
            params={
                "max_tokens": self.max_completion_tokens or self.max_tokens,
                "stop": [each for each in stop if each] or None,
            },
            request_digest=request_digest,
            echoes=[],
        )
        request = self.turn_request(gateway, user, asked)
        request.can_ask = False
        return request, history
