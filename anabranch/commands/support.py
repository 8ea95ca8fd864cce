"""The commands with which an admin inspects and replays turns."""

from pathlib import Path
from typing import Annotated
from uuid import UUID

import typer

_Org = Annotated[str | None, typer.Option(help="The organisation that is meant. For the operator.")]


def inspect(turn: Annotated[UUID, typer.Argument(metavar="TURN_ID")], org: _Org = None) -> None:
    """Print what each model call of a turn was sent, as JSON."""
    from anabranch.client.connection import connect
    from anabranch.client.support import print_requests

    with connect() as client:
        print_requests(client, turn, org)


def replay(
    agent: Annotated[
        str, typer.Argument(metavar="AGENT", help="Such as `support`, or `support@3` for a draft.")
    ],
    turns: Annotated[
        list[UUID] | None,
        typer.Argument(metavar="[TURN_ID]...", help="By default, the newest turns that users have shared."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model to use in place of the agent's own.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False)] = Path("replay.jsonl"),
    org: _Org = None,
) -> None:
    """Run an agent over past turns, and save the old and the new answers. No chat or note changes.

    Without turn ids it takes the newest 200 shared turns. It exits with 1 if a turn's replay has failed.
    """
    from anabranch.client.connection import connect
    from anabranch.client.support import replay_to

    with connect() as client:
        replay_to(client, output, agent, model, [str(each) for each in turns or ()], org)
