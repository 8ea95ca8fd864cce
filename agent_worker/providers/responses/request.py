"""The JSON of a request to the Responses API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from agent_worker.providers.model import Request
from agent_worker.providers.valid_history import valid_history
from agent_worker.providers.writing import WireIds, params_for, sealed_for, still_says, wire_name
from agent_worker.tools.tool import Tool
from shared.messages import Message, ToolCall
from shared.settings.agent import OPENAI_URL
from shared.settings.models import ModelSettings
from shared.text import to_json

Item = dict[str, Any]

# The API refuses a lower ceiling.
_LEAST_OUTPUT_TOKENS = 16


def request_body(request: Request, model: ModelSettings) -> bytes:
    with_tools = bool(request.tools) and model.tools is not False
    history = valid_history(request.messages, with_tools=with_tools)
    params = params_for(model, request)
    body: Item = {name: params[name] for name in ("temperature", "top_p") if name in params}
    if ceiling := params.get("max_tokens"):
        body["max_output_tokens"] = max(ceiling, _LEAST_OUTPUT_TOKENS)
    body |= {"model": model.id, "stream": True, "store": False, "input": list(_items(history, model))}
    if model.base_url != OPENAI_URL:
        # OpenAI sends it unasked.
        body["include"] = ["reasoning.encrypted_content"]
    if with_tools:
        body["tools"] = [_declaration(tool) for tool in request.tools]
    body |= model.extra_body
    if with_tools and not request.may_call_tools:
        body["tool_choice"] = "none"
    if (schema := request.output_schema) and schema.get("type") == "object":
        # Strict mode takes only a subset of JSON Schema. The loop checks the answer in any case.
        json_format = {"type": "json_schema", "name": "output", "schema": schema, "strict": False}
        body["text"] = body.get("text", {}) | {"format": json_format}
    return msgspec.json.encode(body)


def _declaration(tool: Tool) -> Item:
    described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    # Left to itself, this API makes a tool strict, and so each of its optional arguments required.
    return {"type": "function", "strict": False, **described}


def _items(history: list[Message], model: ModelSettings) -> Iterator[Item]:
    ids = WireIds()
    for message, sealed in zip(history, sealed_for(model, history), strict=True):
        if message.role == "tool":
            yield {"type": "function_call_output", "call_id": ids.for_next_result(), "output": message.text}
        elif message.role == "assistant":
            yield from _said(message, sealed.get("items", []), ids)
        elif images := message.attachments:
            shown = [
                {"type": "input_image", "image_url": each.data_url(), "detail": "auto"} for each in images
            ]
            yield {"role": message.role, "content": [*shown, {"type": "input_text", "text": message.text}]}
        else:
            yield {"role": message.role, "content": message.text}


def _said(message: Message, sealed: list[Item], ids: WireIds) -> list[Item]:
    """Gives an answer's items. The model's own go back in their order, with their ids and phases."""
    calls = [_call(call, ids) for call in message.calls]
    text = "".join(part["text"] for item in sealed if item["type"] == "message" for part in item["content"])
    if sealed and still_says(message, text, sum(item["type"] == "function_call" for item in sealed)):
        return [item | calls.pop(0) if item["type"] == "function_call" else item for item in sealed]
    return [{"role": "assistant", "content": message.text}, *calls] if message.text.strip() else calls


def _call(call: ToolCall, ids: WireIds) -> Item:
    function = {"name": wire_name(call), "arguments": to_json(call.arguments)}
    return {"type": "function_call", "call_id": ids.for_call(call), **function}
