"""The models, the prompt and the tools."""

from pydantic import Field, PositiveInt, SecretStr

from shared.errors import StartupError
from shared.settings.base import HttpUrl, SettingsGroup

OFFLINE = "offline"


class Prices(SettingsGroup):
    """For a million tokens, in the operator's currency."""

    prompt: float = Field(ge=0)
    completion: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)


class ModelSettings(SettingsGroup):
    context_window: PositiveInt = 128_000
    max_output_tokens: PositiveInt | None = None
    prices: Prices | None = None


class AgentSettings(SettingsGroup):
    openai_base_url: HttpUrl | None = None
    """The default model's endpoint."""
    openai_api_key: SecretStr | None = None
    """The default model's key."""
    model: str | None = None
    """The default model."""
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    """More models, by name."""
    system_prompt: str | None = None
    """Leads every request, in old chats too. Once set, only an admin may give a chat a prompt of its own."""
    memory_tokens: PositiveInt | None = None
    """History beyond this is summarised. By default it follows the model's window."""
    tavily_api_key: SecretStr | None = None
    """Without it the model is not offered `web_search`."""
    tavily_url: HttpUrl = "https://api.tavily.com"
    """Tavily's endpoint."""

    def model_catalogue(self) -> dict[str, ModelSettings]:
        """Every model that a turn may name. The default comes first."""
        default = self.model or next(iter(self.models), None)
        if default is None:
            raise StartupError("No model is set. Set ANABRANCH_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY.")
        return {default: ModelSettings()} | self.models
