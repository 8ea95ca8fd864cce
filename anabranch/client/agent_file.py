"""Reads a TOML file of `[agents.NAME]` tables, and publishes them through the API."""

import tomllib
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from anabranch.errors import CommandError
from anabranch_client import Anabranch, ApiError
from anabranch_client.models import SavedAgent
from shared.settings.named_agents import DEFAULT_AGENT


class FileAgent(BaseModel):
    """The keys that decide the order of publishing. The gateway checks the rest."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    base: str = DEFAULT_AGENT
    handoffs: list[str] = []
    delegates: list[str] = []


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agents: dict[str, FileAgent]


def read_agents(path: Path) -> dict[str, FileAgent]:
    try:
        return _File.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig"))).agents
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise CommandError(
            f"{path} must hold only [agents.NAME] tables. `{place}`: {problem['msg']}"
        ) from None
    except ValueError as error:
        raise CommandError(f"{path} is not TOML: {error}") from None


def apply_agents(
    client: Anabranch, agents: dict[str, FileAgent], *, draft: bool, org: str | None
) -> Iterator[SavedAgent]:
    """Stores each agent after those that it needs, and yields the replies."""

    def put(name: str, definition: dict[str, Any]) -> SavedAgent:
        # `agents.put` takes only the keys that it knows. The gateway explains what is wrong with others.
        path, params = f"/v1/agents/{quote(name, safe='')}", {"org": org, "draft": draft}
        try:
            return SavedAgent.model_validate(client.request("PUT", path, params=params, json=definition))
        except ApiError as error:
            raise CommandError(f"{name}: {error}") from error

    missing = agents.keys() - {each.name for each in client.agents.list(all=True, org=org) if each.version}
    unfinished = {}
    for name in _in_order(agents):
        definition = agents[name].model_dump(exclude_unset=True)
        missing.discard(name)
        if missing.intersection([*agents[name].handoffs, *agents[name].delegates]) and not draft:
            # New agents that name each other: one has to be there before the other can name it.
            lists = definition.keys() & {"handoffs", "delegates"}
            put(
                name,
                definition
                | {key: [each for each in definition[key] if each not in missing] for key in lists},
            )
            unfinished[name] = definition
        else:
            yield put(name, definition)
    for name, definition in unfinished.items():
        yield put(name, definition)


def _in_order(agents: dict[str, FileAgent]) -> list[str]:
    """Sorts each agent after its base and, unless they form a cycle, after its handoffs and delegates."""

    def after(needs: dict[str, set[str]]) -> list[str]:
        graph = {name: sorted(needed & agents.keys() - {name}) for name, needed in needs.items()}
        return list(TopologicalSorter(graph).static_order())

    try:
        return after({name: {each.base, *each.handoffs, *each.delegates} for name, each in agents.items()})
    except CycleError:
        try:
            return after({name: {each.base} for name, each in agents.items()})
        except CycleError as error:
            raise CommandError(
                f"These agents are based on each other: {', '.join(error.args[1][1:])}."
            ) from None
