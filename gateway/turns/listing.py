"""The route that lists the turns which wait for an approval or for a client's tool."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from fastapi import Query
from sqlalchemy import tuple_

from gateway.paging import Cursor, Limit, Page, decode_cursor, page_of
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from gateway.turn_store import TURNS, Turn
from gateway.turns.routes import TurnState, state_of
from shared.db.rows import from_row
from shared.db.tables import turns
from shared.errors import Invalid
from shared.owners import name_of, org_of
from shared.turns.state import IS_PARKED

router = api_router("turns")

_ORDER = turns.c.status_since, turns.c.id
# A sub-agent's calls are among its parent's.
_WAITING = TURNS.where(
    IS_PARKED, turns.c.status == "waiting", turns.c.abort_requested_at.is_(None), turns.c.parent_id.is_(None)
)


@dataclass(slots=True)
class TurnIds:
    """All that an admin is shown of another user's turn."""

    id: UUID
    chat_id: UUID
    user_id: str
    org: str | None


@router.get("/v1/turns")
async def list_turns(
    gateway: CurrentGateway,
    user: CurrentUser,
    status: Literal["waiting"],
    everyone: Annotated[
        bool, Query(alias="all", description="For an admin: everyone's turns, by their ids alone.")
    ] = False,
    org: NamedOrg = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[TurnState | TurnIds]:
    """Lists the turns that wait for their user, the longest wait first."""
    query = _WAITING.order_by(*_ORDER).limit(limit + 1)
    if everyone:
        require_admin(user, "list everyone's turns")
        if org := org_in_reach(user, org):
            query = query.where(turns.c.org == org)
    elif org:
        raise Invalid("invalid_request", "`org` goes with `all=true`.")
    else:
        query = query.where(turns.c.user_id == user.id)
    if cursor:
        query = query.where(tuple_(*_ORDER) > decode_cursor(cursor, tuple[datetime, UUID]))
    async with gateway.db.connection() as conn:
        page = page_of(list(await conn.execute(query)), limit, lambda row: (row.status_since, row.id))
    items: list[TurnState | TurnIds] = [
        TurnIds(row.id, row.chat_id, name_of(row.user_id), org_of(row.user_id))
        if everyone
        else state_of(gateway, user, from_row(row, Turn))
        for row in page.items
    ]
    return Page(items, page.next_cursor)
