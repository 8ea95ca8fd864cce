from typing import Annotated
from uuid import UUID

import typer

from anabranch import terminal
from anabranch.commands.common import OnlyOrg, all_items, user_in_org, with_database

app = typer.Typer(help="Manage users' shared links.", no_args_is_help=True)


@app.command("list")
def list_(org: OnlyOrg = None) -> None:
    """Print each link's id, time of creation (UTC), audience, user and organisation."""
    from gateway.chats.shares import list_shares, made_in
    from shared.owners import name_of, org_of

    for share in all_items(list_shares, made_in(org), None):
        user = user_in_org(name_of(share.user_id), org_of(share.user_id))
        terminal.show(f"{share.id}  {share.created_at:%Y-%m-%d %H:%M}  {share.audience:6}  {user}")


@app.command()
def revoke(share_id: Annotated[UUID, typer.Argument(metavar="ID", help="Its id from `list`.")]) -> None:
    """Stop a link from working."""
    from gateway.chats.shares import made_in, revoke_share

    with_database(lambda conn: revoke_share(conn, None, made_in(None), share_id))
    terminal.remark("Revoked.")
