from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import typer

from anabranch import terminal
from anabranch.errors import CommandError

T = TypeVar("T")

app = typer.Typer(help="Manage API keys.", no_args_is_help=True)


@app.command()
def create(
    user: Annotated[str, typer.Argument(metavar="USER", help="Whose chats and notes the key opens.")],
    admin: Annotated[bool, typer.Option("--admin", help="Let it act as an admin.")] = False,
    org: Annotated[
        str | None, typer.Option(help="The user's organisation. An admin in none is an operator.")
    ] = None,
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    from gateway.auth.keys import create_key

    terminal.show(_with_database(lambda conn: create_key(conn, user, admin, org)))


@app.command("list")
def list_() -> None:
    """Print each key's id, time of creation (UTC), role, user and organisation."""
    from gateway.auth.keys import list_keys
    from shared.owners import name_of, org_of

    for key in _with_database(list_keys):
        role = "admin" if key.admin else "user"
        name, org = terminal.one_line(name_of(key.user_id), 255), org_of(key.user_id)
        line = f"{key.id}  {key.created_at:%Y-%m-%d %H:%M}  {role:5}  {name}"
        terminal.show(f"{line}  in {org}" if org else line)


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key, or its id from `list`.")],
) -> None:
    """Stop a key from working."""
    from gateway.auth.keys import revoke_key

    if not _with_database(lambda conn: revoke_key(conn, key.strip())):
        raise CommandError("There is no such key. `anabranch keys list` shows the ids.")
    terminal.remark("Revoked.")


def _with_database(work: Callable[[Any], Awaitable[T]]) -> T:
    from anabranch.database import in_transaction, settings_with_database

    return in_transaction(settings_with_database(), work)
