from typing import Annotated

import typer

from anabranch import terminal

app = typer.Typer(help="Manage users.", no_args_is_help=True)

_MOVE_SECONDS = 600


@app.command()
def move(
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's name, which stays the same.")],
    org: Annotated[str, typer.Option(help="The organisation to move them into.")],
    former_org: Annotated[
        str | None, typer.Option("--from", help="The organisation that they are in now, if any.")
    ] = None,
) -> None:
    """Move a user into an organisation, with their chats, notes and keys."""
    from anabranch.database import in_transaction, settings_with_database
    from gateway.accounts.move import move_user

    renamed = in_transaction(
        settings_with_database(), lambda conn: move_user(conn, user, org, former_org), seconds=_MOVE_SECONDS
    )
    for old, new in renamed.items():
        terminal.show(f"{old} is now {new}")
    terminal.remark("Moved. Search finds their notes again once the indexer has caught up.")
