"""Lists the agents and the models that a caller may name in a turn."""

from dataclasses import dataclass, field

from gateway.limits.remaining import models_for
from gateway.paging import Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.limits.quotas import allowed_among, choose_model
from shared.settings.agent import OFFLINE

agents_router = api_router("agents")
models_router = api_router("models")


@dataclass(slots=True)
class AgentInfo:
    name: str
    description: str
    model: str
    models: list[str]


@agents_router.get("/v1/agents")
async def list_agents(gateway: CurrentGateway, user: CurrentUser) -> Page[AgentInfo]:
    """Lists the agents, `default` first. An agent is left out if the caller may use none of its models."""
    allowed, listed = await models_for(gateway, user.id), []
    for agent in gateway.agents.values():
        if agent.is_open_to(user.org) and (models := allowed_among(agent.models, allowed)):
            model = choose_model([agent.model, *models], allowed)
            listed.append(AgentInfo(agent.name, agent.description, model, models))
    return Page(listed)


@dataclass(slots=True)
class ModelInfo:
    id: str
    default: bool
    offline: bool
    context_window: int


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
    # For OpenAI's clients, whose `model` may name an agent too.
    data: list[OpenAiModel] = field(default_factory=list)


@models_router.get("/v1/models")
async def list_models(gateway: CurrentGateway, user: CurrentUser) -> ModelList:
    """Lists the models that the caller's limits allow."""
    allowed = await models_for(gateway, user.id)
    models = [
        ModelInfo(name, place == 0, name == OFFLINE, gateway.models[name].context_window)
        for place, name in enumerate(allowed)
    ]
    seen = (agent for agent in gateway.agents.values() if agent.is_open_to(user.org))
    agents = [agent.name for agent in seen if allowed_among(agent.models, allowed)]
    return ModelList(models, data=[OpenAiModel(name) for name in dict.fromkeys([*allowed, *agents])])
