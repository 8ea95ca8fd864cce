"""The command that tries a deployment's settings without starting it."""

from typing import Annotated

import typer

from anabranch import terminal
from anabranch.commands.common import UsersOrg
from anabranch.errors import CommandError


def check(
    user: Annotated[
        str, typer.Option(help='The user whom MCP servers with credentials = "signed" are asked for.')
    ] = "anabranch-check",
    org: UsersOrg = None,
) -> None:
    """Load the settings and plugins, ask each model and tool server once, and list each agent's tools."""
    import asyncio

    from anabranch.check import Check
    from shared.owners import owner_key
    from shared.settings import load_settings

    if problems := asyncio.run(Check(load_settings()).run(owner_key(user, org))):
        raise CommandError(f"Found {terminal.counted(problems, 'problem')}.")
