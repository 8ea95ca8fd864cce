"""Settings for one named agent: its prompt, models, tools and approval rules."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from shared.owners import AgentSource as AgentSource
from shared.settings.base import SettingsGroup

DEFAULT_AGENT = "default"
# These tools carry knowledge between a user's chats. An agent has one only by its name, never by a wildcard.
MEMORY_TOOLS = ("remember", "forget", "search_chats")

# An agent's name is part of its handoff tool's name, which providers limit to 64 characters of this kind.
AgentName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=48)]
_Folder = Annotated[str, Field(min_length=1), AfterValidator(lambda folder: folder.strip("/") + "/")]


class NamedAgentSettings(SettingsGroup):
    description: str = ""
    """Describes the agent's purpose to users, and to agents that may hand off to it."""
    prompt: str | None = None
    """System prompt for this agent. Replaces the top-level `system_prompt`."""
    model: str | None = None
    """Model that this agent uses when a turn names none."""
    models: Annotated[list[str], Field(min_length=1)] | None = None
    """Models that a turn may choose with this agent. Defaults to all models."""
    tools: list[str] | None = None
    """Tools offered to this agent. Replaces the top-level `tools`."""
    notes: list[_Folder] | None = None
    """Folders that this agent's note tools may access. Defaults to all that the user can access."""
    search_first: bool | None = None
    """Whether this agent searches the notes before its first model call. Replaces the top-level setting."""
    ask_before: list[str] | None = None
    """Additional tools that need the user's approval with this agent. Replaces the top-level list."""
    run_unasked: list[str] | None = None
    """Tools that this agent runs without the user's approval. Replaces the top-level list."""
    handoffs: list[str] = Field(default_factory=list)
    """Names of the agents to which this agent may hand off a turn."""
    delegates: list[str] = Field(default_factory=list)
    """Names of the agents to which this agent may give tasks, each through a tool `ask_NAME`."""
    orgs: list[str] | None = None
    """Organisations whose users may see and use this agent. Defaults to everyone."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentPin:
    """Names the version of an agent that a turn runs as, whatever is published later."""

    agent: str = ""
    # The settings file and an organisation each number their versions of a name from 1.
    version: int = 0
    source: AgentSource = "file"
    # The rows of `agent_versions`: the agent's own, then those of its bases.
    ids: tuple[int, ...] = ()
    # For the estimate of a turn's first prompt. Agents with one key send the same tools and the same prompt
    # from the file, to which this one adds so many tokens.
    preamble_key: str = ""
    added_tokens: int = 0
    # Whether the agent has the tool `remember`, so that its turns load the user's memories.
    remembers: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentProfile:
    """An agent's effective configuration, with unset fields filled in from its base or the settings."""

    name: str
    description: str
    prompt: str | None
    model: str
    models: list[str]
    tools: list[str]
    notes: list[str] | None
    search_first: bool
    ask_before: list[str]
    run_unasked: list[str]
    handoffs: list[str]
    delegates: list[str]
    orgs: list[str] | None
    # A `Catalogue` fills these in. An agent from the settings file has no base.
    base: "AgentProfile | None" = None
    pin: AgentPin = AgentPin()

    @property
    def version(self) -> int:
        return self.pin.version

    @property
    def lineage(self) -> list["AgentProfile"]:
        """This agent, its base, that one's base, and so on. The last is from the settings file."""
        return [self, *(self.base.lineage if self.base else ())]

    @property
    def chain(self) -> list[str]:
        """The names in `lineage`."""
        return [each.name for each in self.lineage]

    def is_open_to(self, org: str | None) -> bool:
        return self.orgs is None or org in self.orgs
