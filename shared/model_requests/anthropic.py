"""The JSON of a request to the Messages API."""

import re
from typing import Any

import anthropic
import msgspec

from shared.chats import Attachment, Message
from shared.model_requests.request import Request, ToolDefinition, wire_arguments
from shared.model_requests.writing import (
    WireIds,
    history_for,
    may_force,
    may_prefill,
    params_for,
    provider_states_for,
    still_says,
    tools_for,
    wire_name,
)
from shared.settings.models import ModelSettings

Json = dict[str, Any]

_LONGEST_DEFAULT_REPLY = 32_000
# Finds 4.5 in claude-haiku-4-5-20251001, 4 in claude-sonnet-4-20250514 and 3.7 in claude-3-7-sonnet-latest.
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d)(?!\d))?")
# The last versions of Claude that take a prefill, and `temperature` or `top_p`.
_LAST_WITH_PREFILL = (4, 5)
_LAST_WITH_SAMPLING = (4, 6)


def request_body(request: Request, model: ModelSettings) -> bytes:
    with_tools = bool(request.tools) and model.tools is not False
    params, is_forced = params_for(model, request), may_force(request)
    prefills = can_prefill(request, model)
    history = history_for(model, request, with_tools=with_tools, is_forced=is_forced, can_prefill=prefills)
    if history[-1].role == "assistant":
        # The API refuses a prefill that ends in white space.
        history[-1] = Message.of("assistant", history[-1].text.rstrip())
    system = [_text(history.pop(0).text)] if history[0].role == "system" else []
    messages = _messages(history, model)
    body: Json = {"model": model.id, "stream": True, "max_tokens": _max_tokens(request, model)}
    body |= {"system": system, "messages": messages} if system else {"messages": messages}
    if with_tools:
        body["tools"] = [_declaration(tool) for tool in tools_for(request, is_forced=is_forced)]
    # The API refuses a sequence that is all white space. Our own reader stops at those.
    if stops := [each for each in params.get("stop", ()) if each.strip()]:
        body["stop_sequences"] = stops
    body |= model.extra_body
    if with_tools and (choice := _tool_choice(request, params)):
        body["tool_choice"] = choice
    if marker := body.pop("cache_control", {"type": "ephemeral"}):
        # A write costs extra, and a lone question with no tools, such as a summary's, may never be read.
        _mark_for_caching(system, messages if with_tools or len(messages) > 1 else [], marker)
    if (budget := _thinking_budget(model)) and (
        budget >= body["max_tokens"] or _began_unthinking(messages) or (with_tools and is_forced)
    ):
        # The API would refuse the request.
        del body["thinking"]
    if not _thinks(body) and not body.keys() & {"temperature", "top_p"}:
        body |= _sampling(model, params)
    if effort := params.get("reasoning_effort"):
        lowest = effort in ("none", "minimal")
        body["output_config"] = {"effort": "low" if lowest else effort} | body.get("output_config", {})
    if request.output_schema and (schema := _enforceable(request.output_schema)):
        json_format = {"type": "json_schema", "schema": schema}
        body["output_config"] = body.get("output_config", {}) | {"format": json_format}
    return msgspec.json.encode(body)


def _version(model: ModelSettings) -> tuple[int, int] | None:
    found = _VERSION.search(model.id or "")
    return (int(found[1]), int(found[2] or 0)) if found else None


def _thinks(body: Json) -> bool:
    return bool(body.get("thinking", {}).get("type", "disabled") != "disabled")


def can_prefill(request: Request, model: ModelSettings) -> bool:
    if _thinks(model.extra_body) or not may_prefill(request):
        return False
    if model.prefill:
        return model.prefill != "instruction"
    version = _version(model)
    return version is not None and version <= _LAST_WITH_PREFILL


def _sampling(model: ModelSettings, params: Json) -> Json:
    """Returns `temperature`, capped at 1, or else `top_p`. Claude refuses the two together."""
    if (version := _version(model)) and version > _LAST_WITH_SAMPLING:
        return {}
    if "temperature" in params:
        return {"temperature": min(params["temperature"], 1)}
    return {"top_p": params["top_p"]} if "top_p" in params else {}


def _tool_choice(request: Request, params: Json) -> Json | None:
    if not request.may_call_tools:
        return {"type": "none"}
    one_call = {"disable_parallel_tool_use": True} if params.get("parallel_tool_calls") is False else {}
    if may_force(request):
        name = request.required_tool
        return {"type": "tool", "name": name, **one_call} if name else {"type": "any", **one_call}
    return {"type": "auto", **one_call} if one_call else None


def _max_tokens(request: Request, model: ModelSettings) -> int:
    """Returns `max_tokens`, which this API requires. It defaults to the room kept for a reply."""
    default = min(model.context_window // 8, _LONGEST_DEFAULT_REPLY) + _thinking_budget(model)
    ceiling: int = params_for(model, request).get("max_tokens", default)
    return ceiling


def _thinking_budget(model: ModelSettings) -> int:
    budget: int = model.extra_body.get("thinking", {}).get("budget_tokens", 0)
    return budget


def _declaration(tool: ToolDefinition) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "input_schema": {"type": "object"} | tool.parameters,
    }


def _messages(history: list[Message], model: ModelSettings) -> list[Json]:
    messages: list[Json] = []
    ids = WireIds()
    for message, state in zip(history, provider_states_for(model, history), strict=True):
        if message.role == "assistant":
            messages.append(
                {"role": "assistant", "content": _assistant_blocks(message, state.get("blocks", []), ids)}
            )
        elif result := message.result:
            # The results of one message's calls go together, in a message of the user's.
            if messages[-1]["role"] == "assistant":
                messages.append({"role": "user", "content": []})
            images = [*map(_image, message.attachments)]
            content = [_text(result.content), *images] if images else result.content
            block = {"type": "tool_result", "tool_use_id": ids.for_next_result(), "content": content}
            messages[-1]["content"].append(block | {"is_error": result.is_error})
        else:
            messages.append(
                {"role": "user", "content": [*map(_image, message.attachments), _text(message.text)]}
            )
    return messages


def _assistant_blocks(message: Message, state: list[Json], ids: WireIds) -> list[Json]:
    """Returns an assistant message's content blocks. If it has thinking, they are the original ones."""
    calls: list[Json] = [
        {
            "type": "tool_use",
            "id": ids.for_call(call),
            "name": wire_name(call),
            "input": msgspec.Raw(wire_arguments(call)),
        }
        for call in message.calls
    ]
    text = "".join(block["text"] for block in state if block["type"] == "text")
    if not state or not still_says(message, text, sum(block["type"] == "tool_use" for block in state)):
        state = [_text(message.text), *calls]
    blocks = [calls.pop(0) if block["type"] == "tool_use" else block for block in state]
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
    """Sets three cache breakpoints: after the system prompt, at the last request's end, and at the end.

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
    """Returns the schema in the subset that the API enforces, or None if that subset cannot say it."""
    try:
        return anthropic.transform_schema(schema) if _names_every_key(schema) else None
    except (ValueError, TypeError, RecursionError):
        return None


def _names_every_key(node: Any) -> bool:
    """Tells whether every object in a schema lists its keys. The API would force any other to be empty."""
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
