"""The JSON of a request, under one model's rules."""

import hashlib
from collections import deque
from typing import Any

import msgspec

from agent_worker.providers.chat.rules import Rules
from agent_worker.providers.model import Request
from agent_worker.providers.valid_history import valid_history
from agent_worker.tools.tool import NOT_IN_A_NAME, Tool
from shared.messages import Message, ToolCall
from shared.settings.models import ModelSettings

# What Gemini takes in place of a signature, on a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def origin_of(model: ModelSettings) -> str:
    """Marks sealed state. It is not the model's name, which the operator may point somewhere else."""
    return _digest(f"{model.base_url} {model.id}")


def request_body(request: Request, model: ModelSettings, rules: Rules) -> bytes:
    with_tools = bool(request.tools) and rules.tools and (request.may_call_tools or rules.tool_choice)
    history = valid_history(request.messages, with_tools=with_tools)
    body = _params(request, model, rules)
    body |= {"model": model.id, "stream": True, "messages": _messages(history, origin_of(model), rules)}
    if rules.stream_usage:
        body["stream_options"] = {"include_usage": True}
    if with_tools:
        body["tools"] = [_declaration(tool) for tool in request.tools]
        if not request.may_call_tools:
            body["tool_choice"] = "none"
        if not rules.reasons_with_tools:
            body["reasoning_effort"] = "none"
    return msgspec.json.encode(body | model.extra_body)


def _params(request: Request, model: ModelSettings, rules: Rules) -> dict[str, Any]:
    params = {
        name: value
        for name, value in request.params.items()
        if value is not None and name not in model.ignored_params
    }
    if ceilings := [each for each in (params.pop("max_tokens", None), model.max_output_tokens) if each]:
        params[rules.max_tokens_field] = min(ceilings)
    return params


def _declaration(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _messages(history: list[Message], origin: str, rules: Rules) -> list[dict[str, Any]]:
    messages = []
    used: set[str] = set()
    awaited: deque[str] = deque()
    for message in history:
        fields: dict[str, Any] = {"role": message.role, "content": message.text}
        if images := message.attachments:
            shown = [{"type": "image_url", "image_url": {"url": image.data_url()}} for image in images]
            fields["content"] = [*shown, {"type": "text", "text": message.text}]
        elif message.role == "tool":
            fields["tool_call_id"] = awaited.popleft()
        elif message.role == "assistant":
            ids = [_wire_id(call.id, used, rules) for call in message.calls]
            awaited.extend(ids)
            fields |= _assistant_fields(message, ids, origin, rules)
        messages.append(fields)
    return messages


def _assistant_fields(message: Message, ids: list[str], origin: str, rules: Rules) -> dict[str, Any]:
    state = message.sealed or {}
    if state.get("origin") != origin:
        state = {}
    fields = dict(state.get("message", ()))
    if message.calls:
        sealed = state.get("calls") or ({message.calls[0].id: _UNSIGNED} if rules.signed_calls else {})
        fields["tool_calls"] = [
            _call(call, wire_id) | sealed.get(call.id, {})
            for call, wire_id in zip(message.calls, ids, strict=True)
        ]
        if not message.text.strip():
            fields["content"] = None
        if rules.send_reasoning != "never":
            fields["reasoning_content"] = message.reasoning or "(none)"
    elif rules.send_reasoning == "always":
        fields["reasoning_content"] = message.reasoning
    return fields


def _call(call: ToolCall, wire_id: str) -> dict[str, Any]:
    # A name that a model made up would be refused in every later request.
    name = NOT_IN_A_NAME.sub("_", call.function[:64]) or "_"
    function = {"name": name, "arguments": msgspec.json.encode(call.arguments).decode()}
    return {"id": wire_id, "type": "function", "function": function}


def _wire_id(call_id: str, used: set[str], rules: Rules) -> str:
    # Derived, not drawn, so that the same history gives the same bytes and the provider's cache hits.
    if call_id in used or (rules.nine_character_ids and not (len(call_id) == 9 and call_id.isalnum())):
        call_id = _digest(f"{len(used)} {call_id}")
    used.add(call_id)
    return call_id


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:9]
