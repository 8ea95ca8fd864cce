"""Settings for models, the system prompt, tools and agents."""

from fnmatch import fnmatchcase
from typing import Any, Self

from pydantic import Field, PositiveInt, SecretStr, field_validator, model_validator

from shared.errors import StartupError
from shared.settings.base import HttpUrl, Names, SettingsGroup, split_at_commas
from shared.settings.mcp_servers import McpServerSettings
from shared.settings.models import BaseUrl, ModelSettings, Prices
from shared.settings.named_agents import DEFAULT_AGENT, AgentName, AgentProfile, NamedAgentSettings
from shared.settings.tool_servers import OpenApiSettings, ServerName, ToolServerSettings

__all__ = ["NO_MODEL", "OFFLINE", "OPENAI_URL", "AgentSettings", "ModelSettings", "Prices"]

OFFLINE = "offline"
NO_MODEL = "No model is set. Set ANABRANCH_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY."
OPENAI_URL = "https://api.openai.com/v1"
_WELL_KNOWN_PROVIDERS = (
    "https://api.openai.com",
    "https://api.anthropic.com",
    "https://generativelanguage.googleapis.com",
    "https://api.mistral.ai",
    "https://api.groq.com",
    "https://api.deepseek.com",
    "https://api.moonshot.ai",
    "https://api.x.ai",
    "https://openrouter.ai/api",
)


class AgentSettings(SettingsGroup):
    openai_base_url: BaseUrl | None = None
    """Base URL of the API for every model that has no `base_url` of its own. Defaults to OpenAI's."""
    openai_api_key: SecretStr | None = None
    """API key sent to `OPENAI_BASE_URL`."""
    model: str | None = None
    """Name of the model used when a turn names none. Defaults to the first entry in `models`."""
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    """Models that a turn may choose, as one `[models.NAME]` table each."""
    org_model_urls: list[BaseUrl] = Field(default_factory=lambda: list(_WELL_KNOWN_PROVIDERS))
    """URLs at or below which organisations may add models, or `none`. Defaults to well-known providers'."""
    system_prompt: str | None = None
    """System prompt for all chats, existing ones too. When set, only admins may override it for a chat."""
    memory_tokens: PositiveInt | None = None
    """History longer than this many tokens is summarised. Defaults to a share of the context window."""
    tools: Names = Field(default_factory=lambda: ["*"])
    """Tools offered to the model, or `none`. `*` matches all but `remember`, `forget` and `search_chats`."""
    plugins: Names = Field(default_factory=list)
    """Python modules with your own tools and hooks. Gateways and workers import them as they start."""
    search_first: bool = False
    """Whether to search the notes before a turn's first model call. Helps models that rarely search."""
    ask_before: Names = Field(default_factory=list)
    """Additional tools that need the user's approval to run. Takes precedence over `run_unasked`."""
    run_unasked: Names = Field(default_factory=list)
    """Tools that run without the user's approval, although they need it by default."""
    agents: dict[AgentName, NamedAgentSettings] = Field(default_factory=dict)
    """Named agents, as `[agents.NAME]` tables. They and the agent `default` inherit top-level settings."""
    mcp_servers: dict[ServerName, McpServerSettings] = Field(default_factory=dict)
    """MCP servers whose tools are offered to the model, as one `[mcp_servers.NAME]` table each."""
    openapi: dict[ServerName, OpenApiSettings] = Field(default_factory=dict)
    """REST APIs whose operations are offered to the model as tools, as one `[openapi.NAME]` table each."""
    tavily_api_key: SecretStr | None = None
    """API key for Tavily. The `web_search` tool is offered only when this is set."""
    tavily_url: HttpUrl = "https://api.tavily.com"
    """Base URL of the Tavily API, which `web_search` calls."""

    @field_validator("org_model_urls", mode="before")
    @classmethod
    def _read_urls(cls, urls: object) -> object:
        return [] if (listed := split_at_commas(urls)) == ["none"] else listed

    @field_validator("models", mode="before")
    @classmethod
    def _refuse_unquoted_dots(cls, models: Any) -> Any:
        # TOML reads [models.gpt-4.1] as a table `1` within a model `gpt-4`.
        for name, model in models.items() if isinstance(models, dict) else ():
            for key in model if isinstance(model, dict) else ():
                if key[:1].isdigit():
                    raise ValueError(f'a name with a dot needs quotes: [models."{name}.{key}"]')
        return models

    @model_validator(mode="after")
    def _refuse_a_shared_server_name(self) -> Self:
        if shared := self.mcp_servers.keys() & self.openapi.keys():
            raise ValueError(f"`mcp_servers` and `openapi` in the settings file both name {min(shared)}.")
        return self

    def tool_servers(self) -> dict[str, ToolServerSettings]:
        """Returns the MCP and the OpenAPI servers, by name."""
        return {**self.mcp_servers, **self.openapi}

    def model_catalogue(self) -> dict[str, ModelSettings]:
        """Every model that a turn may name, with its defaults filled in. The default model comes first."""
        default = self.model or next(iter(self.models), None)
        if default is None:
            raise StartupError(NO_MODEL)
        models = {default: ModelSettings()} | self.models
        for name, model in models.items():
            if wrong := [each for each in model.fallbacks if each == name or each not in models]:
                raise StartupError(
                    f"The model {name} falls back on {wrong[0]}, which is no other model here."
                )
        return {
            name: model if name == OFFLINE else self._filled(name, model) for name, model in models.items()
        }

    def agent_catalogue(self) -> dict[str, AgentProfile]:
        """Returns every agent that a turn may name, `default` first."""
        agents = {DEFAULT_AGENT: NamedAgentSettings()} | self.agents
        return {name: self._profile(name, agent) for name, agent in agents.items()}

    def _profile(self, name: str, agent: NamedAgentSettings) -> AgentProfile:
        every_model = list(self.model_catalogue())
        models = agent.models or every_model
        for key, named, known in [
            ("models", models, every_model),
            ("model", [agent.model] if agent.model else [], models),
            ("handoffs", agent.handoffs, [each for each in (DEFAULT_AGENT, *self.agents) if each != name]),
            ("delegates", agent.delegates, [*{DEFAULT_AGENT: None, **self.agents}]),
        ]:
            for wrong in (each for each in named if each not in known):
                raise StartupError(
                    f"`agents.{name}.{key}` in the settings file: {wrong} is not one of {', '.join(known)}."
                )
        tools = self.tools if agent.tools is None else agent.tools
        if agent.search_first and not any(fnmatchcase("search_notes", pattern) for pattern in tools):
            raise StartupError(f"`agents.{name}.search_first` needs search_notes among the agent's tools.")
        return AgentProfile(
            name=name,
            description=agent.description,
            prompt=agent.prompt or self.system_prompt,
            model=agent.model or (every_model[0] if every_model[0] in models else models[0]),
            models=models,
            tools=tools,
            notes=agent.notes,
            search_first=self.search_first if agent.search_first is None else agent.search_first,
            ask_before=self.ask_before if agent.ask_before is None else agent.ask_before,
            run_unasked=self.run_unasked if agent.run_unasked is None else agent.run_unasked,
            handoffs=agent.handoffs,
            delegates=agent.delegates,
            orgs=agent.orgs,
        )

    def _filled(self, name: str, model: ModelSettings) -> ModelSettings:
        default_url = self.openai_base_url or OPENAI_URL
        url = model.base_url or default_url
        if model.api_key is None and url == default_url:
            model = model.model_copy(update={"api_key": self.openai_api_key})
        return model.served_at(url, name)
