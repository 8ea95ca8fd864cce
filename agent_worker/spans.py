"""The spans of a turn, under the names of OpenTelemetry's conventions for generative AI."""

import os
from itertools import takewhile
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.trace import Span

from shared import tracing
from shared.chats import Message, ToolCall, Usage
from shared.settings.models import ModelSettings
from shared.text import cut, to_json

_TEXT_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_MAX_TEXT_BYTES = 8192
_MAX_MESSAGES = 20
# The providers that the conventions know by another name than ours.
_PROVIDER_NAMES = {"gemini": "gcp.gemini", "mistral": "mistral_ai"}


def describe_request(
    span: Span, model: str, settings: ModelSettings, params: dict[str, Any], messages: list[Message]
) -> None:
    provider = "anthropic" if settings.api == "anthropic" else settings.provider or "other"
    tracing.describe(
        span,
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
            "gen_ai.request.model": settings.id or model,
            **{f"gen_ai.request.{name}": value for name, value in params.items()},
            "server.address": urlsplit(settings.base_url or "").hostname,
            "anabranch.model": model,
        },
    )
    if _shows_text():
        system = list(takewhile(lambda message: message.role == "system", messages))
        newest = messages[len(system) :][-_MAX_MESSAGES:]
        span.set_attribute("gen_ai.input.messages", to_json([_shown(each) for each in (*system, *newest)]))


def describe_reply(span: Span, said: Message, finish_reason: str | None, usage: Usage) -> None:
    tracing.describe(
        span,
        {
            "gen_ai.response.finish_reasons": [finish_reason] if finish_reason else None,
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": usage.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        },
    )
    if _shows_text():
        shown = _shown(said) | {"finish_reason": finish_reason or "error"}
        span.set_attribute("gen_ai.output.messages", to_json([shown]))


def describe_tool_call(span: Span, call: ToolCall, name: str) -> None:
    named = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call.id,
    }
    tracing.describe(span, named)
    if _shows_text():
        span.set_attribute("gen_ai.tool.call.arguments", cut(to_json(call.arguments), _MAX_TEXT_BYTES))


def _shows_text() -> bool:
    return os.environ.get(_TEXT_SWITCH, "").lower() == "true"


def _shown(message: Message) -> dict[str, Any]:
    text = cut(message.text, _MAX_TEXT_BYTES)
    if result := message.result:
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": result.call_id, "response": text}],
        }
    calls = [{"type": "tool_call", "id": call.id, "name": call.function} for call in message.calls]
    return {"role": message.role, "parts": [{"type": "text", "content": text}, *calls] if text else calls}
