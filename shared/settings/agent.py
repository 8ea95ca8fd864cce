"""The models, the prompt and the tools."""

from fnmatch import fnmatchcase
from typing import Any

from pydantic import Field, PositiveInt, SecretStr, field_validator

from shared.errors import StartupError
from shared.settings.base import HttpUrl, Names, SettingsGroup
from shared.settings.mcp_servers import McpServerSettings, ServerName
from shared.settings.models import BaseUrl, ModelSettings, Prices, provider_at
from shared.settings.named_agents import DEFAULT_AGENT, AgentName, AgentProfile, NamedAgentSettings

__all__ = ["OFFLINE", "OPENAI_URL", "AgentSettings", "ModelSettings", "Prices"]

OFFLINE = "offline"
OPENAI_URL = "https://api.openai.com/v1"
# Beyond its default window Ollama drops old messages, and says nothing.
_OLLAMA_WINDOW = 4096


class AgentSettings(SettingsGroup):
    openai_base_url: BaseUrl | None = None
    """The default model's endpoint."""
    openai_api_key: SecretStr | None = None
    """That endpoint's key."""
    model: str | None = None
    """The default model."""
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    """More models, by name."""
    system_prompt: str | None = None
    """Leads every request, in old chats too. Once set, only an admin may give a chat a prompt of its own."""
    memory_tokens: PositiveInt | None = None
    """History beyond this is summarised. By default it follows the model's window."""
    tools: Names = Field(default_factory=lambda: ["*"])
    """The tools on offer, built in or from MCP. `*` stands for any characters; `none` offers none."""
    search_first: bool = False
    """Search the notes for each question before the model is called. It helps a model that would not."""
    ask_before: Names = Field(default_factory=list)
    """Tools that wait for the user's approval, beside those that do by default. It wins over the next."""
    run_unasked: Names = Field(default_factory=list)
    """Tools that need no approval, though they would by default."""
    agents: dict[AgentName, NamedAgentSettings] = Field(default_factory=dict)
    """More agents, by name. The settings above make the agent `default`, and fill in what these leave out."""
    mcp_servers: dict[ServerName, McpServerSettings] = Field(default_factory=dict)
    """The operator's own tools, by server."""
    tavily_api_key: SecretStr | None = None
    """Without it the model is not offered `web_search`."""
    tavily_url: HttpUrl = "https://api.tavily.com"
    """Tavily's endpoint."""

    @field_validator("models", mode="before")
    @classmethod
    def _refuse_unquoted_dots(cls, models: Any) -> Any:
        # TOML reads [models.gpt-4.1] as a table `1` within a model `gpt-4`.
        for name, model in models.items() if isinstance(models, dict) else ():
            for key in model if isinstance(model, dict) else ():
                if key[:1].isdigit():
                    raise ValueError(f'a name with a dot needs quotes: [models."{name}.{key}"]')
        return models

    def model_catalogue(self) -> dict[str, ModelSettings]:
        """Every model that a turn may name, with its defaults filled in. The default model comes first."""
        default = self.model or next(iter(self.models), None)
        if default is None:
            raise StartupError("No model is set. Set ANABRANCH_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY.")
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
        """Gives every agent that a turn may name, `default` first."""
        agents = {DEFAULT_AGENT: NamedAgentSettings()} | self.agents
        return {name: self._profile(name, agent) for name, agent in agents.items()}

    def _profile(self, name: str, agent: NamedAgentSettings) -> AgentProfile:
        every_model = list(self.model_catalogue())
        models = agent.models or every_model
        for key, named, known in [
            ("models", models, every_model),
            ("model", [agent.model] if agent.model else [], models),
            ("handoffs", agent.handoffs, [each for each in (DEFAULT_AGENT, *self.agents) if each != name]),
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
            orgs=agent.orgs,
        )

    def _filled(self, name: str, model: ModelSettings) -> ModelSettings:
        default_url = self.openai_base_url or OPENAI_URL
        url = model.base_url or default_url
        provider = model.provider or provider_at(url)
        filled: dict[str, Any] = {"id": model.id or name, "base_url": url, "provider": provider}
        filled["api"] = model.api_at(url, name)
        if model.api_key is None and url == default_url:
            filled["api_key"] = self.openai_api_key
        if provider == "ollama" and "context_window" not in model.model_fields_set:
            filled["context_window"] = _OLLAMA_WINDOW
        return model.model_copy(update=filled)
