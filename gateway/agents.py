"""Lists the agents that a caller may use."""

from dataclasses import dataclass

from gateway.limits.remaining import models_for
from gateway.paging import Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.limits.accounts import allowed_among, choose_model

router = api_router("agents")


@dataclass(slots=True)
class AgentInfo:
    name: str
    description: str
    model: str
    models: list[str]


@router.get("/v1/agents")
async def list_agents(gateway: CurrentGateway, user: CurrentUser) -> Page[AgentInfo]:
    """The agent `default` comes first. One whose models the caller's limits all forbid is left out."""
    allowed, listed = await models_for(gateway, user.id), []
    for agent in gateway.agents.values():
        if agent.is_open_to(user.org) and (models := allowed_among(agent.models, allowed)):
            model = choose_model([agent.model, *models], allowed)
            listed.append(AgentInfo(agent.name, agent.description, model, models))
    return Page(listed)
