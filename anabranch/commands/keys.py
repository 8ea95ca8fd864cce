from typing import Annotated

import typer

from anabranch import terminal
from anabranch.commands.common import OnlyOrg, all_items, user_in_org, with_database
from anabranch.errors import CommandError

app = typer.Typer(help="Manage API keys.", no_args_is_help=True)


@app.command()
def create(
    user: Annotated[str, typer.Argument(metavar="USER", help="Whose chats and notes the key opens.")],
    admin: Annotated[bool, typer.Option("--admin", help="Let it act as an admin.")] = False,
    org: Annotated[
        str | None, typer.Option(help="The user's organisation. An admin in none is an operator.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A label for the list of keys.")] = None,
    expires_in: Annotated[int | None, typer.Option(metavar="SECONDS", help="How long it works.")] = None,
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    from gateway.auth.keys import LONGEST_SECONDS, create_key

    if expires_in is not None and not 1 <= expires_in <= LONGEST_SECONDS:
        raise CommandError(f"--expires-in takes 1 to {LONGEST_SECONDS} seconds.")
    terminal.show(
        with_database(lambda conn: create_key(conn, user, admin, org, label=name, seconds=expires_in))
    )


@app.command("list")
def list_(
    org: OnlyOrg = None, user: Annotated[str | None, typer.Option(help="Only this user's.")] = None
) -> None:
    """Print each key's id, time of creation (UTC), role, user and organisation, and any label and expiry."""
    from gateway.auth.keys import list_keys

    for key in all_items(list_keys, org, user):
        role = "admin" if key.admin else "user"
        line = f"{key.id}  {key.created_at:%Y-%m-%d %H:%M}  {role:5}  {user_in_org(key.user, key.org)}"
        if key.name:
            line += f"  ({terminal.one_line(key.name)})"
        if key.expires_at:
            line += f"  until {key.expires_at:%Y-%m-%d %H:%M}"
        terminal.show(line)


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key, or its id from `list`.")],
) -> None:
    """Stop a key from working."""
    from gateway.auth.keys import revoke_key

    if not with_database(lambda conn: revoke_key(conn, key.strip())):
        raise CommandError("There is no such key. `anabranch keys list` shows the ids.")
    terminal.remark("Revoked.")
