"""Settings for one model: its endpoint, prices, and differences from its provider's usual API."""

import difflib
import re
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from shared.settings.base import HttpUrl, SettingsGroup
from shared.settings.credentials import Credential

Api = Literal["chat", "responses", "anthropic"]
Provider = Literal["openai", "ark", "deepseek", "gemini", "groq", "kimi", "mistral", "ollama", "other"]
SendReasoning = Literal["never", "with_calls", "always"]
MaxTokensField = Literal["max_tokens", "max_completion_tokens"]
Param = Literal[
    "temperature",
    "max_tokens",
    "top_p",
    "frequency_penalty",
    "presence_penalty",
    "stop",
    "seed",
    "reasoning_effort",
    "parallel_tool_calls",
]
Prefill = Literal["instruction", "assistant", "prefix", "continue_final_message"]

_PROVIDER_BY_DOMAIN: dict[str, Provider] = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "services.ai.azure.com": "openai",
    "cognitiveservices.azure.com": "openai",
    "api.cognitive.microsoft.com": "openai",
    "volces.com": "ark",
    "bytepluses.com": "ark",
    "deepseek.com": "deepseek",
    "googleapis.com": "gemini",
    "groq.com": "groq",
    "moonshot.ai": "kimi",
    "moonshot.cn": "kimi",
    "mistral.ai": "mistral",
}

# Beyond its default window Ollama drops old messages, and says nothing.
_OLLAMA_WINDOW = 4096
# Azure also serves other makers' models and older ones, not all of which have the Responses API.
_NEEDS_RESPONSES = re.compile(r"gpt-[5-9]", re.IGNORECASE)


def provider_at(url: str) -> Provider:
    netloc = urlsplit(url).netloc
    if netloc.endswith(":11434"):
        return "ollama"
    host = f".{urlsplit(url).hostname}"
    return next(
        (name for domain, name in _PROVIDER_BY_DOMAIN.items() if host.endswith(f".{domain}")), "other"
    )


def _check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0:
        raise ValueError("must name a host, and a port from 1 to 65535 if any")
    if parts.username or parts.query:
        raise ValueError("cannot hold a password or a query; a model's `headers` can carry credentials")
    # Providers' pages often show the whole route.
    return re.sub("/(chat/completions|responses|messages)$", "", url)


BaseUrl = Annotated[HttpUrl, AfterValidator(_check_base_url)]


class Prices(SettingsGroup):
    """A model's prices per million tokens, in the operator's currency."""

    prompt: float = Field(ge=0)
    """Price of a million tokens sent to the model."""
    completion: float = Field(ge=0)
    """Price of a million tokens that the model generates, reasoning included."""
    cached: float | None = Field(None, ge=0)
    """Price of a million prompt tokens read from the provider's cache. Defaults to `prompt`."""
    cache_write: float | None = Field(None, ge=0)
    """Price of a million prompt tokens written to the provider's cache. Defaults to `prompt`."""


class ModelDefinition(SettingsGroup):
    """The settings of a model that an organisation may give for its own, as the operator may in the file."""

    id: str | None = None
    """Model id sent to the provider. Defaults to the model's name in the settings file."""
    base_url: BaseUrl | None = None
    """Base URL of the API that serves this model. Defaults to `OPENAI_BASE_URL`."""
    api: Api | None = None
    """API used for requests. Defaults to `responses` at OpenAI, `anthropic` at Anthropic, else `chat`."""
    context_window: PositiveInt = 128_000
    """Maximum number of tokens in a request and its reply together.

    The room for a chat's history is sized from it. On Ollama it defaults to 4,096: set it to your
    `OLLAMA_CONTEXT_LENGTH`, since Ollama silently drops messages beyond its window.
    """
    max_output_tokens: PositiveInt | None = None
    """Maximum number of tokens in a reply, even if a turn asks for more.

    Anthropic's API needs a value, so there it defaults to an eighth of the window, at most 32,000, plus any
    `budget_tokens`. Ark's own default is only 4,096.
    """
    vision: bool = False
    """Whether the model accepts images."""
    max_images: PositiveInt | None = None
    """Maximum images in one request; the oldest are left out. Defaults to 8 at Mistral and 5 at Groq."""
    fallbacks: list[str] = Field(default_factory=list)
    """Models to try, in order, when this one is unavailable or rate-limited."""
    prices: Prices | None = None
    """Token prices used to compute costs. Without them, usage is reported with no cost."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Extra JSON fields added to every request to this model. They override a turn's `params`."""
    ignored_params: list[Param] = Field(default_factory=list)
    """Names in a turn's `params` that are not sent to this model, because it rejects them."""
    starts_in_thought: bool = False
    """Treat all output before `</think>` as reasoning, for models whose chat template opens `<think>`."""
    prefill: Prefill | None = None
    """How a partial reply is continued: `assistant` for llama-server, `continue_final_message` for vLLM.

    `instruction`, the usual default, sends the partial text and then a user message that asks the model to
    continue. The others end the request with the partial text as an assistant message. `assistant` sends it
    plain, and is the default for Claude up to 4.5 without thinking. `prefix` marks it `prefix: true`, and is
    the default for Mistral and for DeepSeek's `/beta` URL. The Responses API, and a model with
    `starts_in_thought`, always get the instruction.
    """

    provider: Provider | None = None
    """Provider whose API conventions apply. Inferred from the URL by default. Fields below override them."""
    tools: bool | None = None
    """Whether the model supports tool calls. If false, no tools are sent to it."""
    send_reasoning: SendReasoning | None = None
    """Which earlier assistant messages are sent back to the model with their `reasoning_content`."""
    max_tokens_field: MaxTokensField | None = None
    """Name of the request field that carries the limit on output tokens."""
    stream_usage: bool | None = None
    """Whether to request token usage with `stream_options`. Set to false if the endpoint rejects it."""

    def api_at(self, url: str, name: str) -> Api:
        """Returns the API to call the model through: `api` if it is set, or else its endpoint's default."""
        if self.api:
            return self.api
        host = f".{urlsplit(url).hostname}"
        is_new_at_azure = provider_at(url) == "openai" and _NEEDS_RESPONSES.match(self.id or name)
        if host.endswith(".api.openai.com") or is_new_at_azure:
            return "responses"
        return "anthropic" if host == ".api.anthropic.com" else "chat"

    def served_at(self, url: str, name: str) -> Self:
        """Returns a copy with the defaults that follow from the model's URL and name filled in."""
        provider = self.provider or provider_at(url)
        filled: dict[str, Any] = {"id": self.id or name, "base_url": url, "provider": provider}
        filled["api"] = self.api_at(url, name)
        if provider == "ollama" and "context_window" not in self.model_fields_set:
            filled["context_window"] = _OLLAMA_WINDOW
        return self.model_copy(update=filled)

    @field_validator("extra_body")
    @classmethod
    def _leave_our_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(body.keys() & {"model", "messages", "input", "tools", "stream", "n"}):
            raise ValueError(f"cannot set {', '.join(taken)}")
        return body

    @model_validator(mode="after")
    def _leave_room_for_a_request(self) -> Self:
        if (self.max_output_tokens or 0) >= self.context_window:
            raise ValueError("`max_output_tokens` must be less than `context_window`")
        return self

    @model_validator(mode="after")
    def _keep_anthropics_key_from_openai(self) -> Self:
        if self.api == "anthropic" and self.base_url is None:
            raise ValueError('`api = "anthropic"` needs a `base_url`, such as https://api.anthropic.com')
        return self


class ModelSettings(ModelDefinition):
    # Whether it is an organisation's own model, and not the operator's.
    is_own: ClassVar[bool] = False

    api_key: Credential | None = None
    """API key for this model. Defaults to `OPENAI_API_KEY` only if the model is at `OPENAI_BASE_URL`."""
    headers: dict[str, Credential] = Field(default_factory=dict)
    """Extra HTTP headers sent with every request to this model."""
    orgs: list[str] | None = None
    """Organisations whose users may see and use this model. Defaults to everyone.

    For others it does not exist, not even as a default or a fallback, and an agent that has no other model is
    hidden from them.
    """

    def is_open_to(self, org: str | None) -> bool:
        return self.orgs is None or org in self.orgs


def model_meant_by(name: str, models: dict[str, ModelSettings], default_url: str) -> str | None:
    """Returns the configured model that the unknown `name` is probably a misspelling of, if any."""
    # A model's id counts too where taking it for a new model would send its requests to another endpoint.
    spellings = {
        model.id.casefold(): key
        for key, model in models.items()
        if model.id and model.base_url not in (None, default_url)
    }
    spellings |= {key.casefold(): key for key in models}
    closest = difflib.get_close_matches(name.strip().casefold(), spellings, n=1, cutoff=0.75)
    return spellings[closest[0]] if closest else None
