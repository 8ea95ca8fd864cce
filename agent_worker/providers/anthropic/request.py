"""The JSON of a request to the Messages API."""

from typing import Any

import anthropic
import msgspec

from agent_worker.providers.model import Request
from agent_worker.providers.valid_history import valid_history
from agent_worker.providers.writing import WireIds, params_for, sealed_for, still_says, wire_name
from agent_worker.tools.tool import Tool
from shared.messages import Attachment, Message
from shared.settings.models import ModelSettings

Json = dict[str, Any]

_LONGEST_DEFAULT_REPLY = 32_000


def request_body(request: Request, model: ModelSettings) -> bytes:
    with_tools = bool(request.tools) and model.tools is not False
    history = valid_history(request.messages, with_tools=with_tools)
    system = [_text(history.pop(0).text)] if history[0].role == "system" else []
    messages = _messages(history, model)
    body: Json = {"model": model.id, "stream": True, "max_tokens": _max_tokens(request, model)}
    body |= {"system": system, "messages": messages} if system else {"messages": messages}
    if with_tools:
        body["tools"] = [_declaration(tool) for tool in request.tools]
    body |= model.extra_body
    if with_tools and not request.may_call_tools:
        body["tool_choice"] = {"type": "none"}
    if marker := body.pop("cache_control", {"type": "ephemeral"}):
        # A write costs extra, and a lone question with no tools, such as a summary's, may never be read.
        _mark_for_caching(system, messages if with_tools or len(messages) > 1 else [], marker)
    if (budget := _thinking_budget(model)) and (budget >= body["max_tokens"] or _began_unthinking(messages)):
        # The API would refuse the request.
        del body["thinking"]
    if request.output_schema and (schema := _enforceable(request.output_schema)):
        json_format = {"type": "json_schema", "schema": schema}
        body["output_config"] = body.get("output_config", {}) | {"format": json_format}
    return msgspec.json.encode(body)


def _max_tokens(request: Request, model: ModelSettings) -> int:
    """Gives the ceiling, which this API requires. By default it is the room that memory leaves a reply."""
    default = min(model.context_window // 8, _LONGEST_DEFAULT_REPLY) + _thinking_budget(model)
    ceiling: int = params_for(model, request).get("max_tokens", default)
    return ceiling


def _thinking_budget(model: ModelSettings) -> int:
    budget: int = model.extra_body.get("thinking", {}).get("budget_tokens", 0)
    return budget


def _declaration(tool: Tool) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "input_schema": {"type": "object"} | tool.parameters,
    }


def _messages(history: list[Message], model: ModelSettings) -> list[Json]:
    messages: list[Json] = []
    ids = WireIds()
    for message, sealed in zip(history, sealed_for(model, history), strict=True):
        if message.role == "assistant":
            messages.append({"role": "assistant", "content": _said(message, sealed.get("blocks", []), ids)})
        elif result := message.result:
            # The results of one message's calls go together, in a message of the user's.
            if messages[-1]["role"] == "assistant":
                messages.append({"role": "user", "content": []})
            block = {"type": "tool_result", "tool_use_id": ids.for_next_result(), "content": result.content}
            messages[-1]["content"].append(block | {"is_error": result.is_error})
        else:
            messages.append(
                {"role": "user", "content": [*map(_image, message.attachments), _text(message.text)]}
            )
    return messages


def _said(message: Message, sealed: list[Json], ids: WireIds) -> list[Json]:
    """Gives an answer's blocks. With thinking among them, they go back unchanged and in their order."""
    calls: list[Json] = [
        {"type": "tool_use", "id": ids.for_call(call), "name": wire_name(call), "input": call.arguments}
        for call in message.calls
    ]
    text = "".join(block["text"] for block in sealed if block["type"] == "text")
    if not sealed or not still_says(message, text, sum(block["type"] == "tool_use" for block in sealed)):
        sealed = [_text(message.text), *calls]
    blocks = [calls.pop(0) if block["type"] == "tool_use" else block for block in sealed]
    # The API refuses a blank block of text, even one that it sent.
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Attachment) -> Json:
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": image.media_type, "data": image.base64()},
    }


def _mark_for_caching(system: list[Json], messages: list[Json], marker: Json) -> None:
    """Sets three breakpoints: after the tools and the prompt, where the last request ended, and at the end.

    The first serves every chat. The second is needed because the API looks back only a few blocks.
    """
    from_the_user = [message["content"] for message in messages if message["role"] == "user"]
    for blocks in filter(None, [system, *from_the_user[-2:]]):
        blocks[-1]["cache_control"] = marker


def _began_unthinking(messages: list[Json]) -> bool:
    """Tells whether the answer under way began with no thinking, as it has if another model began it."""
    first = None
    for message in messages:
        kind = message["content"][0]["type"]
        if message["role"] == "assistant":
            first = first or kind
        elif kind != "tool_result":
            first = None
    return first in ("text", "tool_use")


def _enforceable(schema: Json) -> Json | None:
    """Gives the schema in the subset that the API enforces, or None if that subset cannot say it."""
    try:
        return anthropic.transform_schema(schema) if _names_every_key(schema) else None
    except (ValueError, TypeError, RecursionError):
        return None


def _names_every_key(node: Any) -> bool:
    """Tells whether no object in a schema is a map. The subset would allow a map to be only empty."""
    if isinstance(node, list):
        return all(map(_names_every_key, node))
    if not isinstance(node, dict):
        return True
    kinds = node.get("type")
    if kinds == "object" or (isinstance(kinds, list) and "object" in kinds):
        named = node.get("properties") or {}
        has_others = node.get("additionalProperties") or node.get("patternProperties")
        if not named or has_others or any(key not in named for key in node.get("required", ())):
            return False
    return all(map(_names_every_key, node.values()))
