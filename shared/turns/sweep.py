"""Finds the turns that nobody is working on any more. Gateways run it too, for when no worker is left."""

import time

import structlog
from sqlalchemy import text

from shared import metrics
from shared.backends import Backends
from shared.background import every
from shared.bus.signals import signal_end
from shared.db.rows import Row
from shared.messages import Failure
from shared.turns.end import end_by_force
from shared.turns.lock import IS_LIVE, lock_live_turn

log = structlog.get_logger()

# How long a worker has to end a turn itself after an abort.
ABORT_SECONDS = 2
TIMED_OUT = Failure(
    "turn_timeout",
    "The answer took too long. Try again, or ask for less at a time.",
    True,
    "ANABRANCH_TURN_SECONDS",
)

_MAX_LOST_ATTEMPTS = 3
# A suspect would end if one more worker died under it. A worker runs one at a time, so when a turn kills
# worker after worker, the last loss is not shared by the turns that shared the earlier ones.
IS_SUSPECT = f"lost_attempts + 1 >= {_MAX_LOST_ATTEMPTS}"
_FAILURES = {
    "aborted": None,
    "timed_out": TIMED_OUT,
    "lost": Failure("worker_lost", f"{_MAX_LOST_ATTEMPTS} workers died on this turn. Try again.", True),
    "overloaded": Failure(
        "overloaded",
        "The service is too busy to answer. Try again in a minute.",
        True,
        "ANABRANCH_QUEUE_SECONDS",
    ),
}

_STRANDED = text(f"""
    SELECT * FROM (
        SELECT id, attempt, status, CASE
            WHEN abort_requested_at < now() - interval '{ABORT_SECONDS} s' THEN 'aborted'
            WHEN created_at < now() - make_interval(secs => :overdue_seconds) THEN 'timed_out'
            WHEN attempt = 0 AND created_at < now() - make_interval(secs => :queue_seconds) THEN 'overloaded'
            WHEN lease_until < now() AND {IS_SUSPECT} THEN 'lost'
            WHEN lease_until < now() THEN 'expired'
        END AS reason
        FROM turns WHERE {IS_LIVE}
    ) live WHERE reason IS NOT NULL LIMIT 1000
""")
_REQUEUE = text("""
    UPDATE turns
    SET status = 'queued', queued_at = now(), lease_until = NULL, lost_attempts = lost_attempts + 1
    WHERE id = ANY (ARRAY(
        SELECT id FROM turns WHERE id = ANY (:ids) AND lease_until < now() FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
""")


class Sweep:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._settings = backends.settings
        self._reached_at = float("-inf")
        self._trusted_from = 0.0

    async def run(self) -> None:
        await every(self._settings.lease_seconds / 8, self._sweep)

    async def _sweep(self) -> None:
        lease = self._settings.lease_seconds
        limits = {
            "overdue_seconds": self._settings.turn_seconds + lease,
            "queue_seconds": self._settings.queue_seconds,
        }
        async with self._backends.db.connection() as conn:
            stranded = (await conn.execute(_STRANDED, limits)).all()
        # While Postgres was away no worker could renew, so after any gap they get one lease to do it.
        if time.monotonic() - self._reached_at > lease / 2:
            self._trusted_from = time.monotonic() + lease
        if time.monotonic() >= self._trusted_from:
            await self._requeue([turn for turn in stranded if turn.reason == "expired"])
            for turn in stranded:
                if turn.reason != "expired":
                    await self._end(turn)
        self._reached_at = time.monotonic()

    async def _requeue(self, expired: list[Row]) -> None:
        if not expired:
            return
        async with self._backends.db.connection() as conn:
            requeued = list(await conn.scalars(_REQUEUE, {"ids": [turn.id for turn in expired]}))
        metrics.TAKEOVERS.inc(len(requeued))
        for turn_id in requeued:
            log.warning("turn_requeued", turn_id=turn_id)
            await self._backends.jobs.enqueue("turns", str(turn_id))

    async def _end(self, seen: Row) -> None:
        async with self._backends.db.transaction() as conn:
            turn = await lock_live_turn(conn, seen.id, wait=False)
            if turn is None or (turn.attempt, turn.status) != (seen.attempt, seen.status):
                return
            await end_by_force(conn, turn, _FAILURES[seen.reason])
        log.warning("turn_ended_by_sweep", turn_id=seen.id, reason=seen.reason)
        await signal_end(self._backends.redis, seen.id)
