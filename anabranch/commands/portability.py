"""The commands that take a user's data out of a deployment, and bring it in."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer


def export(file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False)]) -> None:
    """Save all your chats, notes and attachments in a ZIP."""
    from anabranch.client.api import connect
    from anabranch.client.jobs import export_to

    with closing(connect()) as api:
        export_to(api, file)


def import_(file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)]) -> None:
    """Import an export of Anabranch, ChatGPT or Claude: the ZIP, or its conversations.json."""
    from anabranch.client.api import connect
    from anabranch.client.jobs import import_from

    with closing(connect()) as api:
        import_from(api, file)
