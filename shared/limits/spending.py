"""Maintains the usage counters that budgets and rate limits are checked against."""

from datetime import timedelta

from sqlalchemy import delete, func, literal, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import Database
from shared.db.limit_tables import spending, turn_starts
from shared.owners import org_of, tenant_of


async def move_spending(conn: AsyncConnection, old: str, new: str) -> None:
    """Deletes a moved user's old spending counters. If they had no organisation, the sums carry over."""
    if org_of(old) is None:
        days = spending.c["day", "tokens", "cost"]
        for owner, whole_org in ((new, False), (tenant_of(new), True)):
            moved = select(literal(owner), literal(whole_org), *days).where(spending.c.owner == old)
            added = insert(spending).from_select(list(spending.c), moved.order_by(spending.c.day))
            sums = {name: spending.c[name] + added.excluded[name] for name in ("tokens", "cost")}
            await conn.execute(added.on_conflict_do_update(constraint=spending.primary_key, set_=sums))
    await conn.execute(delete(spending).where(spending.c.owner == old))


async def forget_old_starts(db: Database) -> None:
    """Deletes the starts of turns that `turns_per_minute` no longer counts."""
    async with db.connection(seconds=120) as conn:
        await conn.execute(delete(turn_starts).where(turn_starts.c.at < func.now() - timedelta(minutes=2)))
