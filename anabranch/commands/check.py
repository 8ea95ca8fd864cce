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
    """Load the settings and plugins, ask each model and tool server once, and list each agent's tools.

    It needs no database and calls no tool. It exits with 1 if it marks a `PROBLEM`, so it can run before a
    deployment.

    Each model is sent one short question, which its provider bills and the ledger does not record. Of an
    OpenAPI server only the document is read. An MCP server with `credentials = "turn"` is not asked. A hook
    or a note tool may make more calls wait for approval than the list shows.
    """
    import asyncio

    from anabranch.check import Check
    from shared.owners import owner_key
    from shared.settings import load_settings

    if problems := asyncio.run(Check(load_settings()).run(owner_key(user, org))):
        raise CommandError(f"Found {terminal.counted(problems, 'problem')}.")
