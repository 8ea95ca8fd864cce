"""What OpenAI's two APIs have in common: their errors, their options and the parts of a message."""

import re
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gateway.auth.authenticator import User
from gateway.bodies import JsonObject, parse_json, validated
from gateway.chats.instructions import checked_instructions
from gateway.digests import keyed_digest
from gateway.routing import AuthenticatedRoute, api_router
from gateway.state import Gateway
from gateway.streaming.segments import Segment
from gateway.turns.client_list import Items
from gateway.turns.credentials import GivenCredentials
from gateway.turns.options import Params, TurnOptions
from gateway.turns.placement.history_matching import digest_of_instructions
from gateway.turns.retries import ToolsAlreadyRan
from shared.accepting import TurnRequest
from shared.accepting.agents import VERSIONED_NAME
from shared.chats import Failure, ToolCall
from shared.errors import ApiError, Invalid, Malformed, OverLimit, TooLarge
from shared.plugins.hooks import Blocked
from shared.service.requests import render_error
from shared.settings.limits import Limits
from shared.settings.named_agents import DEFAULT_AGENT
from shared.turns.handoffs import HANDOFF_PREFIX
from shared.turns.spec import ProtocolState

WHOLE_OR_STREAMED: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "As OpenAI's API has it.",
        "content": {"application/json": {}, "text/event-stream": {}},
    },
}

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_FAILURE_STATUSES = {
    "aborted": 409,
    "blocked": Blocked.status,
    "context_too_long": 400,
    "token_limit": 429,
    "overloaded": 503,
    "turn_timeout": 504,
}
# A refusal that concerns one field begins with its name.
_NAMED_FIELD = re.compile(r"`([^`]+)`")


class ModelNotFound(ApiError):
    status = 404


class _Route(AuthenticatedRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_refuse(request: Request) -> Response:
            try:
                return await handle(request)
            except (ApiError, RequestValidationError) as error:
                return await refusal_response(request, error)

        return handle_or_refuse


async def refusal_response(request: HTTPConnection, error: ApiError | RequestValidationError) -> Response:
    """Renders an API error in OpenAI's format, in which an invalid request has 400, but a blocked one 422."""
    ours = await render_error(request, error)
    status = (
        400 if ours.status_code == Invalid.status and not isinstance(error, Blocked) else ours.status_code
    )
    headers = {name: value for name, value in ours.headers.items() if name != "content-length"}
    if isinstance(error, ToolsAlreadyRan) or (isinstance(error, OverLimit) and not error.retry_after):
        headers["X-Should-Retry"] = "false"
    fields = msgspec.json.decode(ours.body)["error"]
    named = _NAMED_FIELD.match(fields["message"])
    return json_response({"error": _typed(status) | {"param": named and named[1]} | fields}, status, headers)


def openai_router() -> APIRouter:
    return api_router("openai", route_class=_Route)


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, media_type="application/json")


def error_of(failure: Failure) -> dict[str, Any]:
    return _typed(_status_of(failure)) | {"code": failure.code, "message": failure.message}


def failure_response(stored: Segment, failure: Failure) -> Response:
    # The SDKs send again by themselves, which would run the turn's tools a second time.
    may_repeat = failure.retryable and not stored.has_called_tools
    headers = {"X-Should-Retry": "true" if may_repeat else "false"}
    return json_response({"error": error_of(failure)}, _status_of(failure), headers)


def own_fields(segment: Segment) -> dict[str, Any]:
    """Returns a response's `anabranch` field: the ids for the native routes, and the answer's sources."""
    turn = segment.turn
    sources = turn.result.sources if turn.result and not segment.wait else []
    fields: dict[str, Any] = {"chat_id": turn.chat_id, "turn_id": turn.id, "sources": sources}
    if turn.result and turn.result.messages_left_out:
        fields["messages_left_out"] = turn.result.messages_left_out
    return {"anabranch": fields}


def _status_of(failure: Failure) -> int:
    return _FAILURE_STATUSES.get(failure.code, 502 if failure.code.startswith("model_") else 500)


def _typed(status: int) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    return {"type": kind, "param": None}


class ContentPart(BaseModel):
    """A piece of a message. The Responses API has a file's fields here, and the other API in `file`."""

    type: Literal[
        "text", "input_text", "output_text", "refusal", "image_url", "input_image", "file", "input_file"
    ]
    text: str = ""
    refusal: str = ""
    image_url: str | dict[str, Any] | None = None
    file: dict[str, Any] | None = None
    file_id: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None

    def sent_file(self) -> dict[str, Any] | None:
        if self.type not in ("image_url", "input_image", "file", "input_file"):
            return None
        file = self.file or self.model_dump()
        image = self.image_url.get("url") if isinstance(self.image_url, dict) else self.image_url
        if isinstance(data := file.get("file_data"), str) and not data.startswith("data:"):
            data = f"data:;base64,{data}"
        return {"url": image or data or file.get("file_id") or self.file_url, "name": file.get("filename")}


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content or ""}] if isinstance(content, str | None) else content


Content = Annotated[
    Items[ContentPart], BeforeValidator(_as_parts, json_schema_input_type=str | list[ContentPart] | None)
]


def text_of(content: Sequence[ContentPart]) -> str:
    return "\n\n".join(filter(None, [part.text or part.refusal for part in content]))


def files_of(content: Sequence[ContentPart]) -> list[Any]:
    return [file for part in content if (file := part.sent_file())]


def inner_name(name: str) -> str:
    """Prefixes a client tool's name if it looks like one of our handoff tools, as agent frameworks' do."""
    return f"_{name}" if name.lstrip("_").startswith(HANDOFF_PREFIX) else name


def clients_name(name: str) -> str:
    """Undoes `inner_name`."""
    return name.removeprefix("_") if name.lstrip("_").startswith(HANDOFF_PREFIX) else name


def call_of(call_id: str, name: str, arguments: str, limits: Limits) -> ToolCall:
    """Parses a tool call in a history. Arguments that are no JSON object are kept as text."""
    try:
        parsed = parse_json(arguments.encode() or b"{}", limits)
    except (Malformed, TooLarge):
        parsed = None
    return ToolCall(
        call_id, inner_name(name), parsed if isinstance(parsed, dict) else {"arguments": arguments}
    )


class Function(BaseModel):
    name: Annotated[str, AfterValidator(inner_name)]
    description: str | None = None
    parameters: dict[str, Any] | None = None


@dataclass(slots=True, kw_only=True)
class CommonOptions:
    """The options that Chat Completions and Responses both have, but under different fields."""

    instructions: list[str]
    functions: list[Function]
    # The function that `tool_choice` names.
    chosen: str | None
    output_schema: dict[str, Any] | None
    # The values for `Params` whose fields differ between the APIs.
    params: dict[str, Any]
    # These go into the turn's `ProtocolState`.
    request_digest: str
    echoes: list[dict[str, Any]]


class OpenAiRequest(JsonObject):
    # The API gains fields all the time, and most are hints.
    model_config = ConfigDict(extra="ignore")
    # The fields that we cannot honour, each with the values that ask for nothing.
    unsupported: ClassVar[dict[str, list[Any]]] = {}

    model: str | None = None
    """An agent or a model from `GET /v1/models`."""
    stream: bool | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    metadata: dict[str, Any] | None = None
    store: bool | None = None
    """With false, the turn's chat is erased when the turn ends."""
    user: str | None = None
    """Names the end user. A history goes on only in a chat that was sent with the same name."""
    safety_identifier: str | None = None
    """As `user`."""
    agent: str | None = None
    """Not OpenAI's. With it, `model` names one of this agent's models."""
    switch_agent: bool = False
    """Not OpenAI's. Return to the named agent after it has handed off."""
    timezone: str | None = None
    """Not OpenAI's. As in `POST /v1/turns`."""
    credentials: GivenCredentials = None
    """Not OpenAI's. As in `POST /v1/turns`."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, body: Any) -> Any:
        for name, harmless in cls.unsupported.items() if isinstance(body, dict) else ():
            if body.get(name) and body[name] not in harmless:
                raise Invalid("unsupported_parameter", f"`{name}` is not supported here. Leave it out.")
        return body

    @property
    def is_streamed(self) -> bool:
        return bool(self.stream)

    def end_user(self, gateway: Gateway) -> str:
        """Returns a hash of the fields that tell apart the end users of one API key, or "" if none is set."""
        tokens = sorted(
            (server, token.get_secret_value()) for server, token in (self.credentials or {}).items()
        )
        names = [self.user or "", self.safety_identifier or "", tokens]
        return keyed_digest(gateway.digest_key, [msgspec.json.encode(names)]) if any(names) else ""

    def turn_request(self, gateway: Gateway, user: User, asked: CommonOptions) -> TurnRequest:
        functions = self._offered(asked)
        params = self.model_dump(include=set(Params.model_fields)) | asked.params
        tools = [each.model_dump(include=set(Function.model_fields), exclude_none=True) for each in functions]
        options: dict[str, Any] = {"params": params, "tools": tools, "output_schema": asked.output_schema}
        options |= {"metadata": self.metadata, "timezone": self.timezone}
        request = validated(TurnOptions, options).turn_request()
        request.credentials = self.credentials
        request.agent, request.model = self._agent_and_model(gateway, user)
        request.instructions = checked_instructions(gateway, user, asked.instructions)
        if self.tool_choice == "required":
            # A provider is content with a call of any tool, but the client waits for one of its own.
            rule = f"Do not answer in text. End by calling one of: {', '.join(f.name for f in functions)}."
            request.instructions = f"{request.instructions}\n\n{rule}".lstrip()
        request.protocol = ProtocolState(
            echoes=asked.echoes,
            instructions_digest=digest_of_instructions(asked.instructions, gateway.pepper),
            request_digest=asked.request_digest,
        )
        request.switch_agent, request.store = self.switch_agent, self.store is not False
        request.append_only = self.is_streamed and request.output_schema is None
        request.must_call_tool = self._forces_a_call
        request.required_tool = functions[0].name if isinstance(self.tool_choice, dict) else ""
        request.max_own_calls = 0 if self.tool_choice == "none" else None
        # These clients stop an answer by hanging up, and go on showing what they got.
        request.on_disconnect, request.keep_stopped = "abort", True
        return request

    @property
    def _forces_a_call(self) -> bool:
        return isinstance(self.tool_choice, dict) or self.tool_choice == "required"

    def _offered(self, asked: CommonOptions) -> list[Function]:
        """Returns the client's tools that the model is offered."""
        functions = [] if self.tool_choice == "none" else asked.functions
        if isinstance(self.tool_choice, dict):
            functions = [each for each in functions if clients_name(each.name) == asked.chosen]
        if self._forces_a_call and not functions:
            raise Invalid("invalid_request", "`tool_choice` must name a function that is among the `tools`.")
        return functions

    def _agent_and_model(self, gateway: Gateway, user: User) -> tuple[str, str]:
        if self.agent:
            return self.agent, "" if self.model == self.agent else self.model or ""
        # The route has called `Catalogues.knowing`.
        catalogue = gateway.catalogues.cached(user.org)
        if not self.model or self.model in catalogue.agents:
            return self.model or "", ""
        if self.model in catalogue.models:
            return DEFAULT_AGENT, self.model
        if VERSIONED_NAME.fullmatch(self.model):
            return self.model, ""
        names = ", ".join(dict.fromkeys([*catalogue.agents, *catalogue.models]))
        raise ModelNotFound("model_not_found", f"`model` must be an agent or a model. Choose from: {names}.")
