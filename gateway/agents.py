"""Lists the agents that a caller may use."""

from dataclasses import dataclass

from gateway.paging import Page
from gateway.routing import CurrentGateway, CurrentUser, api_router

router = api_router("agents")


@dataclass(slots=True)
class AgentInfo:
    name: str
    description: str
    model: str
    models: list[str]


@router.get("/v1/agents")
async def list_agents(gateway: CurrentGateway, user: CurrentUser) -> Page[AgentInfo]:
    """The agent `default` comes first."""
    seen = (agent for agent in gateway.agents.values() if agent.is_open_to(user.org))
    return Page([AgentInfo(agent.name, agent.description, agent.model, agent.models) for agent in seen])
