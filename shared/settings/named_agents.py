"""One named agent: a prompt, a model, a set of tools and the rules for them."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from shared.settings.base import SettingsGroup

DEFAULT_AGENT = "default"

# It ends the name of the tool that hands over to the agent, which providers hold to 64 such characters.
AgentName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=48)]
_Folder = Annotated[str, Field(min_length=1), AfterValidator(lambda folder: folder.strip("/") + "/")]


class NamedAgentSettings(SettingsGroup):
    description: str = ""
    """What it is for. Users see it, and so do the agents that may hand over to it."""
    prompt: str | None = None
    """Leads its requests, in place of `system_prompt`."""
    model: str | None = None
    """Its default model."""
    models: Annotated[list[str], Field(min_length=1)] | None = None
    """The models that a turn may choose. By default all."""
    tools: list[str] | None = None
    """Its tools, in place of the top-level `tools`."""
    notes: list[_Folder] | None = None
    """The folders that its note tools reach. By default all that the user can."""
    search_first: bool | None = None
    """Whether it searches the notes before its first model call, in place of the top-level setting."""
    ask_before: list[str] | None = None
    """The tools that wait for approval, in place of the top-level list."""
    run_unasked: list[str] | None = None
    """The tools that do not, in place of the top-level list."""
    handoffs: list[str] = Field(default_factory=list)
    """The agents that it may hand a turn over to."""
    orgs: list[str] | None = None
    """The organisations that see it. By default everyone does."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentProfile:
    """An agent, with all that it leaves out filled in from the top-level settings."""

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
    orgs: list[str] | None

    def is_open_to(self, org: str | None) -> bool:
        return self.orgs is None or org in self.orgs
