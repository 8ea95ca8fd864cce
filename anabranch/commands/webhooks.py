from enum import StrEnum
from itertools import islice
from typing import Annotated
from uuid import UUID

import typer

from anabranch import terminal
from anabranch.commands.common import OnlyOrg, all_items, with_database
from anabranch.errors import CommandError

app = typer.Typer(help="List and retry webhooks' deliveries.", no_args_is_help=True)

_Status = StrEnum("_Status", ["pending", "delivered", "failed"])


@app.command("list")
def list_(
    webhook: Annotated[str | None, typer.Option(help="Only those of the webhook of this name.")] = None,
    status: Annotated[_Status | None, typer.Option(help="Only those with this status.")] = None,
    org: OnlyOrg = None,
    limit: Annotated[int, typer.Option(min=1, help="How many, at most.")] = 100,
) -> None:
    """Print each delivery's id, time (UTC), webhook, event, status, attempts and last error, newest first."""
    from gateway.events.deliveries import list_deliveries, matching

    for each in islice(all_items(list_deliveries, matching(webhook, status, org)), limit):
        what = f"{each.id}  {each.created_at:%Y-%m-%d %H:%M}  {each.webhook}  {each.type:16}"
        terminal.show(f"{what}  {each.status:9}  {each.attempts:2}  {each.error or ''}".rstrip())


@app.command()
def retry(
    delivery_id: Annotated[UUID | None, typer.Argument(metavar="[ID]", help="Its id from `list`.")] = None,
    failed: Annotated[
        str | None, typer.Option(metavar="WEBHOOK", help="All failed deliveries of this webhook.")
    ] = None,
) -> None:
    """Start the attempts to deliver again."""
    from gateway.events.deliveries import retry_delivery, retry_failed

    if delivery_id and not failed:
        with_database(lambda conn: retry_delivery(conn, None, delivery_id))
        terminal.remark("Queued.")
    elif failed and not delivery_id:
        terminal.remark(f"Queued {with_database(lambda conn: retry_failed(conn, None, failed))}.")
    else:
        raise CommandError("Give either a delivery's id or `--failed WEBHOOK`.")
