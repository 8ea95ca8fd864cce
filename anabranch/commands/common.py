"""What the commands that manage people share: their options, and the way to the database."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, TypeVar

import typer

from anabranch import terminal

T = TypeVar("T")

UserName = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]
UsersOrg = Annotated[str | None, typer.Option("--org", help="The user's organisation, if they are in one.")]
OnlyOrg = Annotated[str | None, typer.Option("--org", help="Only those of this organisation.")]

_PAGE_ITEMS = 5000


def with_database(work: Callable[[Any], Awaitable[T]]) -> T:
    """Runs `work` with a connection, in one transaction."""
    from anabranch.database import in_transaction, settings_with_database

    return in_transaction(settings_with_database(), work)


def all_items(read_page: Callable[..., Awaitable[Any]], *arguments: Any) -> Iterator[Any]:
    """Yields the items of every page that `read_page(conn, *arguments, limit, cursor)` gives."""
    cursor = None
    while True:
        page = with_database(lambda conn: read_page(conn, *arguments, _PAGE_ITEMS, cursor))
        yield from page.items
        if not (cursor := page.next_cursor):
            return


def user_in_org(name: str, org: str | None) -> str:
    return terminal.one_line(name, 255) + (f"  in {org}" if org else "")
