"""The commands that take a user's data out of a deployment, and bring it in."""

from pathlib import Path
from typing import Annotated

import typer


def export(file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False)]) -> None:
    """Save all your chats, notes and attachments in a ZIP."""
    from anabranch.client.connection import connect
    from anabranch.client.jobs import export_to

    with connect() as client:
        export_to(client, file)


def import_(file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)]) -> None:
    """Import an export of Anabranch, ChatGPT or Claude: the ZIP, or its conversations.json."""
    from anabranch.client.connection import connect
    from anabranch.client.jobs import import_from

    with connect() as client:
        import_from(client, file)
