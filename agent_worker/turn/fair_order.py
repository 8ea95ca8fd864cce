"""Chooses the queued turns to start next, so that one tenant's backlog does not delay another's."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

from sqlalchemy import ARRAY, Interval, Select, Text, Uuid, any_, bindparam, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.owner_columns import tenant_in
from shared.db.tables import turns
from shared.turns.state import IS_POISON, IS_WORKING


def _in_fair_order() -> Select[UUID]:
    tenant = tenant_in(turns.c.user_id).label("tenant")
    has_slot = (turns.c.status == "running") | (turns.c.id == any_(bindparam("starting", type_=ARRAY(Uuid))))
    is_due = ~IS_POISON & (turns.c.status_since <= func.now() - bindparam("waited", type_=Interval))
    working = select(turns.c.id, turns.c.created_at, tenant, has_slot.label("has_slot"))
    turn = working.where(IS_WORKING, has_slot | is_due).subquery().c
    # The number of slots that the tenant would hold once this turn has one.
    slots = func.row_number().over(partition_by=turn.tenant, order_by=(turn.has_slot.desc(), turn.created_at))
    line = select(*turn, slots.label("slots")).subquery().c
    served_ago = func.array_position(bindparam("served", type_=ARRAY(Text)), line.tenant)
    order = line.slots, served_ago.desc().nulls_first(), line.created_at
    return select(line.id).where(~line.has_slot).order_by(*order).limit(bindparam("count"))


_NEXT_IN_LINE = _in_fair_order()
_POISON_TURNS = select(turns.c.id).where(IS_WORKING, turns.c.status == "queued", IS_POISON)
OLDEST_POISON_TURN = _POISON_TURNS.order_by(turns.c.created_at).limit(1)


async def next_in_line(
    conn: AsyncConnection, count: int, waited_seconds: float, served: list[str], starting: list[UUID]
) -> Sequence[UUID]:
    """Returns the queued turns that should have the next slots, of those that have waited so long.

    A slot goes to the tenant that holds the fewest, and among equals to the one `served` longest ago.
    That list has the latest first. The turns that the caller is `starting` count as running.
    """
    arguments = {"count": count, "waited": timedelta(seconds=waited_seconds)}
    return (await conn.scalars(_NEXT_IN_LINE, arguments | {"served": served, "starting": starting})).all()
