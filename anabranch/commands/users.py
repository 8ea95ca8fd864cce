from typing import Annotated, Any

import typer

from anabranch import terminal
from anabranch.commands.common import OnlyOrg, UserName, UsersOrg, all_items, user_in_org, with_database

app = typer.Typer(help="Manage users.", no_args_is_help=True)

_MOVE_SECONDS = 600


@app.command("list")
def list_(org: OnlyOrg = None) -> None:
    """Print when each user was last seen (UTC), whether they are disabled, their id and their groups."""
    from gateway.accounts.users import list_users

    for member in all_items(list_users, org, None):
        _show(member)


@app.command()
def disable(user: UserName, org: UsersOrg = None) -> None:
    """Refuse a user's keys and JWTs, abort their turns, and close their shared links."""
    _change(user, org, disabled=True)


@app.command()
def enable(user: UserName, org: UsersOrg = None) -> None:
    """Let a disabled user in again."""
    _change(user, org, disabled=False)


@app.command()
def groups(
    user: UserName,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[GROUP]...", help="With none, they leave all groups.")
    ] = None,
    org: UsersOrg = None,
) -> None:
    """Replace a user's stored groups. They are also in any group that is named in their JWT."""
    _change(user, org, groups=names or [])


@app.command()
def move(
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's name, which stays the same.")],
    org: Annotated[str, typer.Option(help="The organisation to move them into.")],
    former_org: Annotated[
        str | None, typer.Option("--from", help="The organisation that they are in now, if any.")
    ] = None,
) -> None:
    """Move a user into an organisation, with their chats, notes and keys.

    The move is one transaction. It is refused while the user has a turn, an export or an import running. A
    write that arrives meanwhile gets 503 and can be sent again. Their stored groups are cleared, links shared
    with their former organisation are revoked, and their notes are indexed again.

    If they already have data in the new organisation, both sets are kept. A note whose path is taken is
    renamed, as in `plan (2).md`, and a private folder `@org/` becomes `my @org/`. Of two chats with one
    `sessionId`, clients go on with the one that was there. Limits that the operator set move along, unless
    they have some there. A waiting turn goes on with their new rights, and fails if its agent belonged to the
    former organisation.

    From no organisation, past usage moves too, and an operator's key becomes an admin's. With --from, past
    usage stays on the former organisation's bill, and their keys are no longer an admin's.
    """
    from anabranch.database import in_transaction, settings_with_database
    from gateway.accounts.move import move_user

    renamed = in_transaction(
        settings_with_database(), lambda conn: move_user(conn, user, org, former_org), seconds=_MOVE_SECONDS
    )
    for old, new in renamed.items():
        terminal.show(f"{old} is now {new}")
    terminal.remark("Moved. Search finds their notes again once the indexer has caught up.")


def _change(user: str, org: str | None, **change: Any) -> None:
    from gateway.accounts.users import change_user
    from shared.owners import owner_key

    member = with_database(lambda conn: change_user(conn, None, owner_key(user, org), **change))
    _show(member)
    if member.last_seen_at is None:
        terminal.remark("No request of this user is on record. Check the id, and --org.")


def _show(member: Any) -> None:
    seen = f"{member.last_seen_at:%Y-%m-%d %H:%M}" if member.last_seen_at else "never"
    line = (
        f"{seen:16}  {'disabled' if member.disabled else 'enabled':8}  {user_in_org(member.id, member.org)}"
    )
    if member.groups:
        line += f"  groups: {terminal.one_line(', '.join(member.groups), 1000)}"
    terminal.show(line)
