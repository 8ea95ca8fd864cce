"""Resolves a request's `agent`, which is a name or, as in `support@3`, a name and a version."""

import re
from typing import Annotated

from pydantic import Field

from shared.catalogue import Catalogue, Catalogues
from shared.errors import Forbidden, NotFound
from shared.settings.named_agents import AgentProfile
from shared.users import User

VersionNumber = Annotated[int, Field(ge=1, lt=2**31)]
VERSIONED_NAME = re.compile(r"([A-Za-z0-9_-]+)@([0-9]{1,9})")


async def agents_for_turn(
    catalogues: Catalogues, user: User, named: str
) -> tuple[Catalogue, dict[str, AgentProfile]]:
    """Returns the catalogue and the agents that a turn may run as: the published ones, or a named version.

    The catalogue may be stale, which `accept_turn_v1` checks.
    """
    catalogue = catalogues.cached(user.org)
    if "@" not in named:
        return catalogue, catalogue.agents
    if not _is_published(catalogue, user, named):
        catalogue = await catalogues.current(user.org)
    agent = await named_agent(catalogues, catalogue, user, named)
    return catalogue, catalogue.agents | {agent.name: agent}


async def named_agent(catalogues: Catalogues, catalogue: Catalogue, user: User, named: str) -> AgentProfile:
    """Returns the agent that the user has named. Only an admin may name a version that is not published."""
    if not (versioned := VERSIONED_NAME.fullmatch(named)):
        return catalogue.agent(named)
    name, number = versioned[1], int(versioned[2])
    if _is_published(catalogue, user, named):
        return catalogue.agent(name)
    if not user.admin:
        published = catalogue.agent(name).version
        raise Forbidden("admin_only", f"Only an admin may name another version of {name} than {published}.")
    if (agent := await catalogues.version(catalogue, name, number)) is None:
        raise NotFound("agent")
    # An earlier prompt may hold what the operator has since taken out, or wrote for another organisation.
    if agent.pin.source == "file" and not user.operator and number != catalogue.agent(name).version:
        raise NotFound("agent")
    return agent


def _is_published(catalogue: Catalogue, user: User, named: str) -> bool:
    agent = catalogue.agents.get(named.partition("@")[0])
    if agent is None or named != f"{agent.name}@{agent.version}":
        return False
    # By the number of a version from the file, an admin may mean their own draft of that name.
    return agent.pin.source == "org" or not user.admin
