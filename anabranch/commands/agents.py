from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from anabranch import terminal

app = typer.Typer(help="Publish and list your organisation's agents, as its admin.", no_args_is_help=True)

Org = Annotated[str | None, typer.Option(help="The organisation that is meant. For the operator.")]


@app.command()
def apply(
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    draft: Annotated[bool, typer.Option("--draft", help="Store the versions without publishing.")] = False,
    org: Org = None,
) -> None:
    """Publish the agents in a TOML file. One that has not changed gets no new version.

    The file has [agents.NAME] tables. Agents are stored one by one, bases first, and the first that is
    refused ends the command with exit code 1. An agent that is not in the file is left alone.
    """
    from anabranch.client.agent_file import apply_agents, read_agents
    from anabranch.client.api import connect

    agents = read_agents(file)
    with closing(connect()) as api:
        for saved in apply_agents(api, agents, draft=draft, scope=_scope(org)):
            _show(saved)


@app.command()
def publish(name: str, version: int, org: Org = None) -> None:
    """Publish a draft, or roll back to an older version."""
    from anabranch.client.agent_file import agent_path
    from anabranch.client.api import connect

    with closing(connect()) as api:
        _show(api.call("POST", f"{agent_path(name)}/publish", params=_scope(org), json={"version": version}))


@app.command("list")
def list_(org: Org = None) -> None:
    """List the agents, each with its published version, its source, its base and its draft."""
    from anabranch.client.api import connect

    with closing(connect()) as api:
        agents = api.call("GET", "/v1/agents", params=_scope(org) | {"all": True})["items"]
    columns = ("name", "version", "source", "base", "draft")
    rows = [[*map(str.upper, columns)], *([str(agent[key] or "-") for key in columns] for agent in agents)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        terminal.show("  ".join(map(str.ljust, row, widths)).rstrip())


def _scope(org: str | None) -> dict[str, Any]:
    return {} if org is None else {"org": org}


def _show(saved: dict[str, Any]) -> None:
    outcome = "unchanged" if not saved["changed"] else "published" if saved["published"] else "draft"
    terminal.show(f"{saved['name']}@{saved['version']} {outcome}")
