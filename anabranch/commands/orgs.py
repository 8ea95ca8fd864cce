from typing import Annotated, Any

import typer

from anabranch import terminal
from anabranch.commands.common import all_items, with_database
from anabranch.errors import CommandError

app = typer.Typer(help="Manage organisations.", no_args_is_help=True)


@app.command("list")
def list_() -> None:
    """Print each organisation's id and settings."""
    from gateway.accounts.orgs import list_orgs

    for org in all_items(list_orgs):
        _show(org)


@app.command("set")
def set_(
    org: Annotated[str, typer.Argument(metavar="ORG", help="The organisation's id.")],
    retention_days: Annotated[
        str | None, typer.Option(metavar="DAYS", help="Erase chats that were idle for longer, or `default`.")
    ] = None,
    public_shares: Annotated[bool | None, typer.Option(help="Let a shared link be for anyone.")] = None,
    support_access: Annotated[bool | None, typer.Option(help="Let its admins inspect any turn.")] = None,
) -> None:
    """Change the settings that are given. An organisation that is new is made."""
    from gateway.accounts.orgs import OrgChange, change_org

    switches = {"public_shares": public_shares, "support_access": support_access}
    given: dict[str, Any] = {name: value for name, value in switches.items() if value is not None}
    try:
        if retention_days is not None:
            given["retention_days"] = None if retention_days == "default" else float(retention_days)
        change = OrgChange(**given)
    except ValueError:
        raise CommandError("--retention-days takes a number above 0 and up to 36500, or `default`.") from None
    _show(with_database(lambda conn: change_org(conn, None, org, change)))


def _show(org: Any) -> None:
    days = "default" if org.retention_days is None else f"{org.retention_days:g}"
    switches = f"public_shares={org.public_shares}  support_access={org.support_access}".lower()
    terminal.show(f"{org.id}  retention_days={days}  {switches}")
