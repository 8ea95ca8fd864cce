"""The ways in which providers' chat-completions requests differ.

A model's `provider` is inferred from its `base_url`, and its other settings override these rules.

| `provider` | Inferred from | Differs in |
|---|---|---|
| `other` | Anything else, such as OpenRouter or vLLM | Nothing |
| `ark` | `volces.com`, `bytepluses.com` | Nothing |
| `openai` | `api.openai.com`, and Azure's hosts | `max_completion_tokens` in place of `max_tokens` |
| `deepseek` | `deepseek.com` | Every earlier answer carries its `reasoning_content` |
| `kimi` | `moonshot.ai`, `moonshot.cn` | Earlier answers with tool calls carry it |
| `gemini` | `googleapis.com` | Another model's tool call gets a placeholder signature |
| `groq` | `groq.com` | At most 5 images |
| `mistral` | `mistral.ai` | Call ids of nine characters, no `stream_options`, at most 8 images |
| `ollama` | Port 11434 | No `tool_choice`: a required call is asked for in the prompt |

Azure's `base_url` ends in `/openai/v1`, and Gemini's in `/v1beta/openai`.
"""

from dataclasses import dataclass, replace

from shared.settings.models import MaxTokensField, ModelSettings, Prefill, Provider, SendReasoning


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    tools: bool = True
    send_reasoning: SendReasoning = "never"
    max_tokens_field: MaxTokensField = "max_tokens"
    stream_usage: bool = True
    # Without it, the only way to ask for an answer with no calls is to offer no tools.
    tool_choice: bool = True
    prefill: Prefill = "instruction"
    seed_field: str = "seed"
    # Without it a penalty of 0, which many clients send unasked, is left out.
    zero_penalties: bool = True
    nine_character_ids: bool = False
    signed_calls: bool = False
    # Most servers hold a whole reply to `response_format`, so the model could then call no tool.
    schema_with_tools: bool = False


_RULES: dict[Provider, Rules] = {
    "openai": Rules(max_tokens_field="max_completion_tokens", schema_with_tools=True),
    "ark": Rules(),
    "deepseek": Rules(send_reasoning="always"),
    "gemini": Rules(signed_calls=True, zero_penalties=False),
    "groq": Rules(),
    "kimi": Rules(send_reasoning="with_calls"),
    "mistral": Rules(nine_character_ids=True, stream_usage=False, prefill="prefix", seed_field="random_seed"),
    "ollama": Rules(tool_choice=False),
    "other": Rules(),
}


def rules_for(model: ModelSettings) -> Rules:
    rules = _RULES[model.provider or "other"]
    if model.provider == "deepseek" and (model.base_url or "").endswith("/beta"):
        rules = replace(rules, prefill="prefix")
    overrides = {"tools", "send_reasoning", "max_tokens_field", "stream_usage", "prefill"}
    return replace(rules, **model.model_dump(include=overrides, exclude_none=True))
