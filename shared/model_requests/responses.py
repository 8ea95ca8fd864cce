"""The JSON of a request to the Responses API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from shared.chats import Message, ToolCall
from shared.model_requests.request import Request, ToolDefinition, wire_arguments
from shared.model_requests.writing import (
    WireIds,
    history_for,
    may_force,
    params_for,
    provider_states_for,
    still_says,
    tools_for,
    wire_name,
)
from shared.settings.agent import OPENAI_URL
from shared.settings.models import ModelSettings

Item = dict[str, Any]

# The API refuses a lower ceiling.
_LEAST_OUTPUT_TOKENS = 16


def request_body(request: Request, model: ModelSettings) -> bytes:
    with_tools = bool(request.tools) and model.tools is not False
    is_forced = may_force(request)
    history = history_for(model, request, with_tools=with_tools, is_forced=is_forced)
    params = params_for(model, request)
    body: Item = {name: params[name] for name in ("temperature", "top_p") if name in params}
    if ceiling := params.get("max_tokens"):
        body["max_output_tokens"] = max(ceiling, _LEAST_OUTPUT_TOKENS)
    body |= {"model": model.id, "stream": True, "store": False, "input": list(_items(history, model))}
    if model.base_url != OPENAI_URL:
        # OpenAI sends it unasked.
        body["include"] = ["reasoning.encrypted_content"]
    if with_tools:
        body["tools"] = [_declaration(tool) for tool in tools_for(request, is_forced=is_forced)]
        if "parallel_tool_calls" in params:
            body["parallel_tool_calls"] = params["parallel_tool_calls"]
    body |= model.extra_body
    if effort := params.get("reasoning_effort"):
        body["reasoning"] = {"effort": effort} | body.get("reasoning", {})
    if with_tools and not request.may_call_tools:
        body["tool_choice"] = "none"
    elif with_tools and is_forced:
        name = request.required_tool
        body["tool_choice"] = {"type": "function", "name": name} if name else "required"
    if (schema := request.output_schema) and schema.get("type") == "object":
        # Strict mode takes only a subset of JSON Schema. The loop checks the answer in any case.
        json_format = {"type": "json_schema", "name": "output", "schema": schema, "strict": False}
        body["text"] = body.get("text", {}) | {"format": json_format}
    return msgspec.json.encode(body)


def _declaration(tool: ToolDefinition) -> Item:
    described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    # Left to itself, this API makes a tool strict, and so each of its optional arguments required.
    return {"type": "function", "strict": False, **described}


def _items(history: list[Message], model: ModelSettings) -> Iterator[Item]:
    ids = WireIds()
    for message, state in zip(history, provider_states_for(model, history), strict=True):
        if message.role == "tool":
            call_id = ids.for_next_result()
            yield {"type": "function_call_output", "call_id": call_id, "output": _content(message)}
        elif message.role == "assistant":
            yield from _assistant_items(message, state.get("items", []), ids)
        else:
            yield {"role": message.role, "content": _content(message)}


def _content(message: Message) -> str | list[Item]:
    images = [
        {"type": "input_image", "image_url": each.data_url(), "detail": "auto"}
        for each in message.attachments
    ]
    return [*images, {"type": "input_text", "text": message.text}] if images else message.text


def _assistant_items(message: Message, state: list[Item], ids: WireIds) -> list[Item]:
    """Returns an assistant message's input items: the model's original ones, if the message is unchanged."""
    calls = [_call(call, ids) for call in message.calls]
    text = "".join(part["text"] for item in state if item["type"] == "message" for part in item["content"])
    if state and still_says(message, text, sum(item["type"] == "function_call" for item in state)):
        return [item | calls.pop(0) if item["type"] == "function_call" else item for item in state]
    return [{"role": "assistant", "content": message.text}, *calls] if message.text.strip() else calls


def _call(call: ToolCall, ids: WireIds) -> Item:
    function = {"name": wire_name(call), "arguments": wire_arguments(call)}
    return {"type": "function_call", "call_id": ids.for_call(call), **function}
