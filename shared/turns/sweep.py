"""Finds the turns that nobody is working on any more. Gateways run it too, for when no worker is left.

Whichever process first finds a sweep due makes it. No process leads, so none has to be missed first.
"""

import time
from datetime import timedelta
from uuid import UUID

import structlog
from sqlalchemy import Executable, case, exists, func, select, true
from sqlalchemy.dialects.postgresql import insert

from shared import metrics
from shared.backends import Backends
from shared.background import every
from shared.bus.wake import wake_one
from shared.chats import Failure
from shared.db.rows import Row
from shared.db.tables import last_sweep, turns
from shared.turns import state
from shared.turns.abort import announce_end
from shared.turns.ending import end_by_force

log = structlog.get_logger()

TIMED_OUT = Failure(
    "turn_timeout",
    "The answer took too long. Try again, or ask for less at a time.",
    True,
    "ANABRANCH_TURN_SECONDS",
)
_FAILURES = {
    "aborted": None,
    "timed_out": TIMED_OUT,
    "lost": Failure("worker_lost", f"{state.MAX_LOST_ATTEMPTS} workers died on this turn. Try again.", True),
    "overloaded": Failure(
        "overloaded",
        "The service is too busy to answer. Try again in a minute.",
        True,
        "ANABRANCH_QUEUE_SECONDS",
    ),
}


class Sweep:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._settings = backends.settings
        self._take_the_sweep = _taking_the_sweep(timedelta(seconds=self._settings.lease_seconds))
        self._overdue = state.select_overdue(self._settings)

    async def run(self) -> None:
        await every(self._settings.lease_seconds / 8, self._sweep)

    async def count_parked(self) -> None:
        """Sets the metric for the number of held turns and of waiting ones."""
        counts = {"held": 0, "waiting": 0}
        query = select(turns.c.status, func.count()).where(state.IS_PARKED, turns.c.parent_id.is_(None))
        async with self._backends.db.connection() as conn:
            counts |= dict((await conn.execute(query.group_by(turns.c.status))).all())
        for status, count in counts.items():
            metrics.PARKED_TURNS.labels(status).set(count)

    async def _sweep(self) -> None:
        started = time.monotonic()
        async with self._backends.db.connection() as conn:
            if not await conn.scalar(self._take_the_sweep):
                return
            overdue = (await conn.execute(self._overdue)).all()
        # If Postgres hung meanwhile, the leases ran out through no fault of their workers.
        if time.monotonic() - started < self._settings.lease_seconds / 2:
            await self._requeue([turn.id for turn in overdue if turn.reason == "expired"])
            for turn in overdue:
                if turn.reason != "expired":
                    await self._end(turn)

    async def _requeue(self, expired: list[UUID]) -> None:
        if not expired:
            return
        async with self._backends.db.connection() as conn:
            requeued = await state.requeue_lost(conn, expired, self._settings.lease_seconds)
        metrics.TAKEOVERS.inc(len(requeued))
        for turn_id in requeued:
            log.warning("turn_requeued", turn_id=turn_id)
            # Its reader has waited for a lease already, so it goes before the turns that are new.
            await wake_one(self._backends.redis, "turns", str(turn_id), is_urgent=True)

    async def _end(self, seen: Row) -> None:
        async with self._backends.db.transaction() as conn:
            turn = await state.lock_live_turn(conn, seen.id, wait=False)
            if turn is None or (turn.attempt, turn.status) != (seen.attempt, seen.status):
                return
            successor = await end_by_force(conn, turn, _FAILURES[seen.reason])
        log.warning("turn_ended_by_sweep", turn_id=seen.id, reason=seen.reason)
        await announce_end(self._backends, seen.id, successor)


def _taking_the_sweep(lease: timedelta) -> Executable:
    """Builds the statement that elects one process to run a due sweep. It returns true to that one."""
    now, last = func.now(), last_sweep.c
    is_recent = last.swept_at > now - lease / 10
    # No worker can renew while Postgres is unavailable, so after a gap they get one lease to do so.
    trusted_from = case((last.swept_at < now - lease / 2, now + lease), else_=last.trusted_from)
    first = select(true(), now, now + lease).where(~exists().where(is_recent))
    return (
        insert(last_sweep)
        .from_select(["id", "swept_at", "trusted_from"], first)
        .on_conflict_do_update(
            index_elements=["id"], set_={"swept_at": now, "trusted_from": trusted_from}, where=~is_recent
        )
        .returning(last.trusted_from <= now)
    )
