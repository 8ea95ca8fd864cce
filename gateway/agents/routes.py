"""The routes with which an admin makes, publishes, rolls back and deletes their organisation's agents.

Each change stores a version, which never changes again. Only the organisation sees its agent, which hides the
operator's agent of the same name. Without `?org=`, the operator's changes are for the users who are in no
organisation. With `If-Match: 3`, a change is made only if 3 is the published version or the draft, and
otherwise gets 412.

An admin may name any version for one turn, as in `"agent": "support@3"`, also as the `model` of OpenAI's
APIs. A member who names an unpublished version gets 403. Only the operator may name an earlier version of an
agent from the settings file.

A turn keeps the versions of its agent and of its bases from when it was accepted, also while it waits or is
taken over. A handoff takes the version that is published at that moment. Whatever the version says, a worker
runs no agent beyond what its own settings file allows.

Answers, usage and ratings carry `agent_version`. The operator's agents have versions too, one for each
definition that a service has started with. `agent_source` says whose the number is: `file` or `org`.
"""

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
    """Stores a new version of the organisation's agent and publishes it. An equal definition adds none.

    The agent has a `base`, which is any agent that the organisation may use, and cannot go beyond it (422
    `beyond_base`):

    - `prompt` is given to the model after the base's prompt, which is the built-in one unless the operator
      has set another. `description` and `search_first` may be anything.
    - `tools` and `run_unasked` take names and patterns that lie within one of the base's.
    - `notes` takes the base's folders, and folders inside them.
    - `model` and `models` take the base's models, and the organisation's own.
    - `ask_before` is added to the base's.
    - `handoffs` takes the base and the agents to which it hands off, and `delegates` takes the base's
      delegates. Both also take agents that are based on one of those, and any need for approval carries over.

    A list has at most 128 items, of which 16 may have wildcards. When a base is narrowed later, its agents
    are narrowed with it. An agent with no model left answers 409 `agent_without_model`, and one whose base is
    gone is left out until it gets another. The operator's agent does not hand off to an organisation's agent
    that has the listed name but another base.
    """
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
    """Withdraws the agent. Its chats go on with its base, and publishing one of its versions restores it.

    If it hid one of the operator's agents, its chats go on with that one. An agent that is the base of
    another gets 409 `agent_in_use`.
    """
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
