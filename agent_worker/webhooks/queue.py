"""Claims the deliveries that are due, records each attempt, and deletes what is old."""

import random
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from sqlalchemy import any_, case, delete, exists, func, literal_column, select, update

from shared.db.engine import Database
from shared.db.event_tables import announced_budgets, feed_events, feeds, webhook_deliveries
from shared.db.rows import Row
from shared.settings import Settings

Outcome = Literal["delivered", "pending", "failed"]

_LONGEST_PAUSE = 60 * 60
# Time to record an attempt, beyond the receiver's time to answer it.
_RECORDING_SECONDS = 5
_DELETED_AT_ONCE = 5000

_delivery = webhook_deliveries.c
# A constant, since a query uses a partial index only if it has the condition as one.
_IS_PENDING = _delivery.status == literal_column("'pending'")


class DeliveryQueue:
    """The pending deliveries of one webhook."""

    def __init__(self, db: Database, settings: Settings, webhook: str) -> None:
        self._db, self._settings = db, settings
        self._is_pending = _IS_PENDING & (_delivery.webhook == webhook)
        self._is_due = self._is_pending & (_delivery.due_at <= func.now())

    async def has_due(self) -> bool:
        async with self._db.connection() as conn:
            return bool(await conn.scalar(select(exists().where(self._is_due))))

    async def longest_wait(self) -> timedelta:
        oldest = select(func.now() - func.min(_delivery.queued_at)).where(self._is_pending)
        async with self._db.connection() as conn:
            return await conn.scalar(oldest) or timedelta()

    async def claim(self, limit: int) -> Sequence[Row]:
        """Takes due deliveries. One whose attempt is never recorded, as after a crash, falls due again."""
        due = select(_delivery.id).where(self._is_due).order_by(_delivery.due_at).limit(limit)
        # As an array the subquery runs once, whatever the plan, and so keeps to its limit.
        chosen = func.array(due.with_for_update(skip_locked=True).correlate(None).scalar_subquery())
        lease = self._settings.webhook_timeout_seconds + _RECORDING_SECONDS
        claim = update(webhook_deliveries).where(_delivery.id == any_(chosen))
        claim = claim.values(attempts=_delivery.attempts + 1, due_at=func.now() + timedelta(seconds=lease))
        async with self._db.connection() as conn:
            return (await conn.execute(claim.returning(webhook_deliveries))).all()

    async def record(self, claimed: Row, error: str | None) -> Outcome | None:
        """Stores how an attempt ended. Returns None if the delivery was erased or taken up again since."""
        change = update(webhook_deliveries).where(_delivery.id == claimed.id).values(error=error)
        if error is None:
            change = change.values(status="delivered")
        else:
            give_up_at = _delivery.queued_at + timedelta(seconds=self._settings.webhook_give_up_seconds)
            change = change.where(_IS_PENDING, _delivery.due_at == claimed.due_at).values(
                status=case((give_up_at <= func.now(), "failed"), else_="pending"),
                due_at=func.least(func.now() + self._pause_after(claimed.attempts), give_up_at),
            )
        async with self._db.connection() as conn:
            outcome: Outcome | None = await conn.scalar(change.returning(_delivery.status))
        return outcome

    def _pause_after(self, attempts: int) -> timedelta:
        seconds = min(self._settings.webhook_retry_seconds * 2 ** min(attempts - 1, 64), _LONGEST_PAUSE)
        # So that the deliveries which one outage failed do not all come back at once.
        return timedelta(seconds=seconds * random.uniform(0.75, 1))


async def forget_old_events(db: Database, keep_days: float) -> None:
    """Deletes old deliveries, what dead gateways left of their feeds, and the marks of past budgets."""
    too_old = func.now() - timedelta(days=keep_days)
    old = select(_delivery.id).where(_delivery.created_at < too_old, _delivery.queued_at < too_old)
    some_old = delete(webhook_deliveries).where(_delivery.id.in_(old.limit(_DELETED_AT_ONCE).correlate(None)))
    while True:
        async with db.connection(seconds=120) as conn:
            if (await conn.execute(some_old)).rowcount < _DELETED_AT_ONCE:
                break
    async with db.connection(seconds=120) as conn:
        await conn.execute(delete(feeds).where(feeds.c.lease_until < func.now()))
        await conn.execute(delete(feed_events).where(~exists().where(feeds.c.id == feed_events.c.feed_id)))
        await conn.execute(delete(announced_budgets).where(announced_budgets.c.resets_at < func.now()))
