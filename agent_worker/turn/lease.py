"""Renews the worker's lease, which covers all its turns, from a thread of its own.

On the worker's event loop a renewal would queue behind all its streams, several times over. A worker that is
merely busy would then lose its turns to others, which are as busy.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import Interval, Select, bindparam, delete, func, select, type_coerce
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.turn.claim import Claimer
from shared.background import every, in_background
from shared.db.columns import Json
from shared.db.engine import Database
from shared.db.tables import turns, workers
from shared.settings import Settings
from shared.turns.state import IS_LIVE

# A worker whose event loop has stood still for this many leases is stuck, and its turns are let go.
_STUCK_LEASES = 5


class RunningTurn(NamedTuple):
    """A turn that Postgres lists as running on this worker."""

    id: UUID
    attempt: int
    abort_requested: bool
    since_claim: timedelta


# A callback that takes the renewal's start time (`time.monotonic`) and the worker's running turns.
OnRenewal = Callable[[float, list[RunningTurn]], None]


class Lease:
    def __init__(
        self, settings: Settings, claimer: Claimer, has_room: Callable[[], bool], on_renewal: OnRenewal
    ) -> None:
        """`has_room` is called on the lease's thread, and `on_renewal` on the worker's event loop."""
        self._settings, self._seconds = settings, settings.lease_seconds
        self._claimer, self._has_room, self._on_renewal = claimer, has_room, on_renewal
        self._worker_loop = asyncio.get_running_loop()
        self._loop_ran_at = time.monotonic()
        self._renewal = _renewal(claimer, timedelta(seconds=self._seconds))

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        stop: Future[None] = Future()
        with ThreadPoolExecutor(1, "lease") as thread:
            ended = self._worker_loop.run_in_executor(thread, asyncio.run, self._renew_until(stop))
            try:
                async with in_background(every(self._seconds / 4, self._note_that_the_loop_runs)):
                    yield
            finally:
                stop.set_result(None)
                await ended

    async def _note_that_the_loop_runs(self) -> None:
        self._loop_ran_at = time.monotonic()

    async def _renew_until(self, stop: Future[None]) -> None:
        db = Database(self._settings, pool_size=1)

        async def renew_lease() -> None:
            began = time.monotonic()
            if (stalled := began - self._loop_ran_at) >= _STUCK_LEASES * self._seconds:
                return
            # A worker that misses one renewal is assigned no more turns, well before its lease ends.
            takes_turns = self._has_room() and stalled < self._seconds / 2
            values = {
                "takes_turns_for": timedelta(seconds=self._seconds * 0.4 if takes_turns else 0),
                "preambles": dict(self._claimer.preamble_tokens),
            }
            async with db.connection(seconds=self._seconds / 2) as conn:
                running = [RunningTurn(*row) for row in await conn.execute(self._renewal, values)]
            self._worker_loop.call_soon_threadsafe(self._on_renewal, began, running)

        try:
            async with in_background(every(self._seconds / 4, renew_lease)):
                await asyncio.wrap_future(stop)
        finally:
            await db.close()


async def forget_old_workers(conn: AsyncConnection) -> None:
    await conn.execute(delete(workers).where(workers.c.lease_until < func.now() - timedelta(hours=1)))


def _renewal(claimer: Claimer, lease: timedelta) -> Select[UUID, int, bool, timedelta]:
    """Builds the statement that renews the worker's lease and lists its running turns."""
    renewed = {
        "lease_until": func.now() + lease,
        "takes_turns_until": func.now() + bindparam("takes_turns_for", type_=Interval),
        "preamble_tokens": bindparam("preambles", type_=Json),
    }
    row = insert(workers).values(id=claimer.worker_id, terms=claimer.terms, **renewed)
    row = row.on_conflict_do_update(index_elements=["id"], set_=renewed)
    is_aborted = turns.c.abort_requested_at.is_not(None)
    since_claim = type_coerce(func.now() - turns.c.status_since, Interval)
    running = select(turns.c.id, turns.c.attempt, is_aborted, since_claim)
    return running.where(IS_LIVE, turns.c.worker_id == claimer.worker_id).add_cte(row.cte())
