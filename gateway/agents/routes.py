"""The routes with which an admin makes, publishes, rolls back and deletes their organisation's agents."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from msgspec import Meta
from sqlalchemy import exists, select

from gateway.agents.changes import SavedAgent, changing_agent
from gateway.agents.checks import check_definition
from gateway.bodies import JsonObject
from gateway.paging import Cursor, Limit, Page, decode_cursor, page_of
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared.accepting.agents import VersionNumber
from shared.catalogue.store import catalogue_owner, versions_of
from shared.db.agent_tables import agent_versions, org_agents
from shared.db.rows import from_row
from shared.errors import NotFound
from shared.settings.named_agents import AgentName, NamedAgentSettings

router = api_router("agents")

_Number = Annotated[int, Meta(lt=2**31)]

IfMatch = Annotated[
    str | None,
    Header(description="Only if this is the published version or the draft. 0 is for a new agent."),
]


class AgentDefinition(NamedAgentSettings):
    """The keys of `[agents.NAME]` but for `orgs`. One that is left out has the base's value."""

    base: AgentName | None = None
    """The agent that bounds this one. Defaults to the operator's agent of this name, or else `default`."""


class Publication(JsonObject):
    version: VersionNumber


@dataclass(slots=True)
class AgentVersion:
    version: int
    published: bool
    author: str
    created_at: datetime
    definition: dict[str, Any]


@router.put("/v1/agents/{name}")
async def put_agent(
    gateway: CurrentGateway,
    user: CurrentUser,
    name: AgentName,
    body: AgentDefinition,
    response: Response,
    draft: Annotated[bool, Query(description="Store the version without publishing it.")] = False,
    org: NamedOrg = None,
    if_match: IfMatch = None,
) -> SavedAgent:
    """Stores a new version of the organisation's agent and publishes it. An equal definition adds none."""
    require_admin(user, "change an agent")
    definition = body.model_dump(exclude_unset=True, exclude_none=True)
    check_definition(definition, gateway.settings)
    async with changing_agent(gateway, user, org_in_reach(user, org), name, if_match) as agent:
        saved = await agent.save(definition, as_draft=draft)
    response.headers["ETag"] = f'"{saved.version}"'
    return saved


@router.post("/v1/agents/{name}/publish")
async def publish_agent(
    gateway: CurrentGateway,
    user: CurrentUser,
    name: str,
    body: Publication,
    org: NamedOrg = None,
    if_match: IfMatch = None,
) -> SavedAgent:
    """Makes a stored version the one that new turns get: a draft, or an older version to roll back to."""
    require_admin(user, "publish an agent")
    async with changing_agent(gateway, user, org_in_reach(user, org), name, if_match) as agent:
        return await agent.publish(body.version)


@router.delete("/v1/agents/{name}", status_code=204)
async def delete_agent(
    gateway: CurrentGateway, user: CurrentUser, name: str, org: NamedOrg = None, if_match: IfMatch = None
) -> None:
    """Withdraws the agent. Its chats go on with its base, and publishing one of its versions restores it."""
    require_admin(user, "delete an agent")
    async with changing_agent(gateway, user, org_in_reach(user, org), name, if_match) as agent:
        await agent.delete()


@router.get("/v1/agents/{name}/versions")
async def list_agent_versions(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    name: str,
    org: NamedOrg = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[AgentVersion]:
    """Lists the versions of the organisation's agent, the newest first."""
    require_admin(user, "see an agent's versions")
    query = (
        select(
            *agent_versions.c["version", "author", "created_at", "definition"],
            exists().where(org_agents.c.published_id == agent_versions.c.id).label("published"),
        )
        .where(versions_of(catalogue_owner(org_in_reach(user, org)), name))
        .order_by(agent_versions.c.version.desc())
    )
    if cursor:
        query = query.where(agent_versions.c.version < decode_cursor(cursor, _Number))
    async with gateway.fair_share.connection(request, user.id) as conn:
        rows = list(await conn.execute(query.limit(limit + 1)))
    if not rows and not cursor:
        raise NotFound("agent")
    page = page_of(rows, limit, lambda row: row.version)
    return Page([from_row(row, AgentVersion) for row in page.items], page.next_cursor)
