"""Where providers disagree about a request. What they send back is all read by one decoder."""

import re
from dataclasses import dataclass, replace
from typing import Any

from shared.settings.models import MaxTokensField, ModelSettings, Provider, SendReasoning


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    tools: bool = True
    send_reasoning: SendReasoning = "never"
    max_tokens_field: MaxTokensField = "max_tokens"
    stream_usage: bool = True
    # Without it, the only way to ask for an answer with no calls is to offer no tools.
    tool_choice: bool = True
    reasons_with_tools: bool = True
    nine_character_ids: bool = False
    signed_calls: bool = False
    # Most servers hold a whole reply to `response_format`, so the model could then call no tool.
    schema_with_tools: bool = False


_RULES: dict[Provider, Rules] = {
    "openai": Rules(max_tokens_field="max_completion_tokens", schema_with_tools=True),
    "ark": Rules(),
    "deepseek": Rules(send_reasoning="always"),
    "gemini": Rules(signed_calls=True),
    "kimi": Rules(send_reasoning="with_calls"),
    "mistral": Rules(nine_character_ids=True, stream_usage=False),
    "ollama": Rules(tool_choice=False),
    "other": Rules(),
}

# Rules that depend on the model or on a server's flags, and so are learnt from a refusal.
_REFUSALS = {
    "reasons_with_tools": re.compile(r"function tools with reasoning", re.IGNORECASE),
    "tools": re.compile(r"not support tools|that support tool use|enable-auto-tool-choice|requires --jinja"),
    "stream_usage": re.compile(r"stream_options"),
}


def rules_for(model: ModelSettings) -> Rules:
    overrides = {"tools", "send_reasoning", "max_tokens_field", "stream_usage"}
    return replace(
        _RULES[model.provider or "other"], **model.model_dump(include=overrides, exclude_none=True)
    )


def rule_refused(rules: Rules, model: ModelSettings, complaint: str) -> str | None:
    """The rule to switch off, if the complaint is about one that the operator left to us."""
    chosen: dict[str, Any] = {
        "reasons_with_tools": model.extra_body.get("reasoning_effort"),
        "tools": model.tools,
        "stream_usage": model.stream_usage,
    }
    for rule, pattern in _REFUSALS.items():
        # Its opening alone: further on a complaint may quote the request, and so a user.
        if getattr(rules, rule) and chosen[rule] is None and pattern.search(complaint[:160]):
            return rule
    return None
