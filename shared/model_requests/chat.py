"""Builds the JSON body of a chat-completions request, following the provider's rules."""

from typing import Any

import msgspec

from shared.chats import Message, ToolCall
from shared.model_requests.chat_rules import Rules
from shared.model_requests.request import Request, ToolDefinition, wire_arguments
from shared.model_requests.writing import (
    WireIds,
    history_for,
    may_force,
    may_prefill,
    params_for,
    provider_states_for,
    tools_for,
    wire_name,
)
from shared.settings.models import ModelSettings

# What Gemini takes in place of a signature, on a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
# OpenAI refuses more. Our own reader stops at all of them.
_MAX_STOP_SEQUENCES = 4


def can_prefill(request: Request, model: ModelSettings, rules: Rules) -> bool:
    # A template that opens `<think>` would put the prefill inside it.
    return rules.prefill != "instruction" and may_prefill(request) and not model.starts_in_thought


def request_body(request: Request, model: ModelSettings, rules: Rules) -> bytes:
    with_tools = bool(request.tools) and rules.tools and (request.may_call_tools or rules.tool_choice)
    is_forced = may_force(request) and rules.tool_choice
    history = history_for(
        model,
        request,
        with_tools=with_tools,
        is_forced=is_forced,
        can_prefill=can_prefill(request, model, rules),
        images_in_results=False,
    )
    body = _params(request, model, rules, with_tools=with_tools)
    body |= {"model": model.id, "stream": True, "messages": _messages(history, model, rules)}
    if history[-1].role == "assistant" and rules.prefill == "prefix":
        body["messages"][-1]["prefix"] = True
    elif history[-1].role == "assistant" and rules.prefill == "continue_final_message":
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if rules.stream_usage and (model.stream_usage or "stream_options" not in request.refused):
        body["stream_options"] = {"include_usage": True}
    if with_tools:
        body["tools"] = [_declaration(tool) for tool in tools_for(request, is_forced=is_forced)]
        if "reasoning_with_tools" in request.refused:
            body["reasoning_effort"] = "none"
    schema, may_call = request.output_schema, with_tools and request.may_call_tools
    if schema and schema.get("type") == "object" and (rules.schema_with_tools or not may_call):
        # Strict mode takes only a subset of JSON Schema. The loop checks the answer in any case.
        json_schema = {"name": "output", "schema": schema, "strict": False}
        body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    body |= model.extra_body
    if with_tools and not request.may_call_tools:
        body["tool_choice"] = "none"
    elif with_tools and is_forced:
        name = request.required_tool
        body["tool_choice"] = {"type": "function", "function": {"name": name}} if name else "required"
    return msgspec.json.encode(body)


def _params(request: Request, model: ModelSettings, rules: Rules, *, with_tools: bool) -> dict[str, Any]:
    params = params_for(model, request)
    if stops := params.pop("stop", None):
        params["stop"] = stops[:_MAX_STOP_SEQUENCES]
    if not with_tools:
        params.pop("parallel_tool_calls", None)
    for penalty in ("frequency_penalty", "presence_penalty"):
        if params.get(penalty) == 0 and not rules.zero_penalties:
            del params[penalty]
    names = {"max_tokens": rules.max_tokens_field, "seed": rules.seed_field}
    return {names.get(name, name): value for name, value in params.items()}


def _declaration(tool: ToolDefinition) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _messages(history: list[Message], model: ModelSettings, rules: Rules) -> list[dict[str, Any]]:
    messages = []
    ids = WireIds(nine_characters=rules.nine_character_ids)
    for message, state in zip(history, provider_states_for(model, history), strict=True):
        fields: dict[str, Any] = {"role": message.role, "content": message.text}
        if images := message.attachments:
            shown = [{"type": "image_url", "image_url": {"url": image.data_url()}} for image in images]
            fields["content"] = [*shown, {"type": "text", "text": message.text}]
        elif message.role == "tool":
            fields["tool_call_id"] = ids.for_next_result()
        elif message.role == "assistant":
            fields |= _assistant_fields(message, ids, state, rules)
        messages.append(fields)
    return messages


def _assistant_fields(message: Message, ids: WireIds, state: dict[str, Any], rules: Rules) -> dict[str, Any]:
    fields = dict(state.get("message", ()))
    if calls := message.calls:
        by_call = state.get("calls") or ({calls[0].id: _UNSIGNED} if rules.signed_calls else {})
        fields["tool_calls"] = [_call(call, ids.for_call(call)) | by_call.get(call.id, {}) for call in calls]
        if not message.text.strip():
            fields["content"] = None
        if rules.send_reasoning != "never":
            fields["reasoning_content"] = message.reasoning or "(none)"
    elif rules.send_reasoning == "always":
        fields["reasoning_content"] = message.reasoning
    return fields


def _call(call: ToolCall, wire_id: str) -> dict[str, Any]:
    function = {"name": wire_name(call), "arguments": wire_arguments(call)}
    return {"id": wire_id, "type": "function", "function": function}
