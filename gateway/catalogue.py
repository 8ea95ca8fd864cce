"""Lists the agents and the models that a caller may name in a turn."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Query

from gateway.auth.authenticator import User
from gateway.paging import Page
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from gateway.state import Gateway
from shared.catalogue import Catalogue
from shared.catalogue.store import read_draft_numbers
from shared.limits.quotas import allowed_among, read_allowed_models, rules_json
from shared.org_models import read_org_models
from shared.settings import Settings
from shared.settings.agent import OFFLINE
from shared.settings.named_agents import AgentProfile, AgentSource
from shared.tool_patterns import tool_choices

agents_router = api_router("agents")
models_router = api_router("models")


@dataclass(slots=True)
class AgentBounds:
    """What an agent that is based on another can choose from."""

    tools: list[str]
    notes: list[str] | None
    """Null allows every folder."""
    models: list[str]


@dataclass(slots=True)
class AgentInfo:
    name: str
    description: str
    model: str
    models: list[str]
    version: int | None
    """The published version."""
    source: AgentSource
    base: str | None
    draft: int | None = None
    """Only with `all`: the newest version, if it is not published."""
    bounds: AgentBounds | None = None
    """Only with `all`: what an agent that is based on this one can choose from."""
    base_bounds: AgentBounds | None = None
    """Only with `all`: the bounds of its base, which it may hide from this list."""


@agents_router.get("/v1/agents")
async def list_agents(
    gateway: CurrentGateway,
    user: CurrentUser,
    everything: Annotated[
        bool, Query(alias="all", description="Also drafts, and agents that cannot be used. For admins.")
    ] = False,
    org: NamedOrg = None,
) -> Page[AgentInfo]:
    """Lists the agents, `default` first. An agent is left out if the caller may use none of its models.

    A member is never shown a prompt. Naming an agent that the caller's organisation cannot see gets 404.
    """
    if everything:
        require_admin(user, "see every agent")
    catalogue = await gateway.catalogues.current(org_in_reach(user, org))
    allowed = list(catalogue.models) if everything or org else await _models_for(gateway, user, catalogue)
    listed = {}
    for name, agent in catalogue.agents.items():
        if (models := allowed_among(agent.models, allowed)) or everything:
            model = agent.model if agent.model in models else next(iter(models), "")
            base = agent.base.name if agent.base else None
            listed[name] = AgentInfo(
                name, agent.description, model, models, agent.version, agent.pin.source, base
            )
    if everything:
        for name, agent in catalogue.agents.items():
            listed[name].bounds = _bounds_of(agent, gateway.settings)
            listed[name].base_bounds = _bounds_of(agent.base, gateway.settings) if agent.base else None
        async with gateway.db.connection() as conn:
            drafts = await read_draft_numbers(conn, catalogue.org)
        for name in sorted({*drafts, *catalogue.published}):
            listed.setdefault(name, AgentInfo(name, "", "", [], None, "org", None)).draft = drafts.get(name)
    return Page(list(listed.values()))


def _bounds_of(agent: AgentProfile, settings: Settings) -> AgentBounds:
    return AgentBounds(tool_choices(agent.tools, settings), agent.notes, agent.models)


@dataclass(slots=True)
class ModelInfo:
    id: str
    default: bool
    offline: bool
    own: bool
    """Whether the organisation has added it, with a key of its own."""
    context_window: int
    vision: bool
    """Whether it takes images."""
    definition: dict[str, Any] | None = None
    """Only with `all`: the body that an own model was stored with, without its key."""


@dataclass(slots=True)
class OpenAiModel:
    id: str
    object: str = "model"
    created: int = 0
    owned_by: str = "anabranch"


@dataclass
class ModelList(Page[ModelInfo]):
    # Declared again, since pydantic does not fill in the type variable of a dataclass's base.
    items: list[ModelInfo]
    object: str = "list"
    data: list[OpenAiModel] = field(default_factory=list)
    """For OpenAI's clients, whose `model` may name an agent too."""


@models_router.get("/v1/models")
async def list_models(
    gateway: CurrentGateway,
    user: CurrentUser,
    everything: Annotated[
        bool, Query(alias="all", description="Every model, and the definitions of own ones. For admins.")
    ] = False,
    org: NamedOrg = None,
) -> ModelList:
    """Lists the models that the caller's limits allow."""
    if everything:
        require_admin(user, "see every model")
    catalogue = await gateway.catalogues.current(org_in_reach(user, org))
    allowed = list(catalogue.models) if everything or org else await _models_for(gateway, user, catalogue)
    models = [
        ModelInfo(
            name,
            place == 0,
            name == OFFLINE,
            name in catalogue.own_models,
            catalogue.models[name].context_window,
            catalogue.models[name].vision,
        )
        for place, name in enumerate(allowed)
    ]
    if everything:
        async with gateway.db.connection() as conn:
            stored = await read_org_models(conn, catalogue.org)
        for model in models:
            model.definition = stored[model.id].definition if model.id in stored else None
    agents = [agent.name for agent in catalogue.agents.values() if allowed_among(agent.models, allowed)]
    return ModelList(models, data=[OpenAiModel(name) for name in dict.fromkeys([*allowed, *agents])])


async def _models_for(gateway: Gateway, user: User, catalogue: Catalogue) -> list[str]:
    """Returns those of the catalogue's models that the user's limits allow."""
    async with gateway.db.connection() as conn:
        allowed = await read_allowed_models(conn, user.id, rules_json(gateway.settings))
    return allowed_among(catalogue.models, allowed)
