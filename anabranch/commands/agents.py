from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from anabranch import terminal

if TYPE_CHECKING:
    from anabranch_client.models import SavedAgent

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
    from anabranch.client.connection import connect

    agents = read_agents(file)
    with connect() as client:
        for saved in apply_agents(client, agents, draft=draft, org=org):
            _show(saved)


@app.command()
def publish(name: str, version: int, org: Org = None) -> None:
    """Publish a draft, or roll back to an older version."""
    from anabranch.client.connection import connect

    with connect() as client:
        _show(client.agents.publish(name, version, org=org))


@app.command("list")
def list_(org: Org = None) -> None:
    """List the agents, each with its published version, its source, its base and its draft."""
    from anabranch.client.connection import connect

    with connect() as client:
        agents = client.agents.list(all=True, org=org).all()
    columns = ("name", "version", "source", "base", "draft")
    rows = [
        [*map(str.upper, columns)],
        *([str(getattr(agent, key) or "-") for key in columns] for agent in agents),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        terminal.show("  ".join(map(str.ljust, row, widths)).rstrip())


def _show(saved: "SavedAgent") -> None:
    outcome = "unchanged" if not saved.changed else "published" if saved.published else "draft"
    terminal.show(f"{saved.name}@{saved.version} {outcome}")
