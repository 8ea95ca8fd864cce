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
from uuid import UUID

from sqlalchemy import delete, func, select, tuple_, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.turn.attempt import Attempt
from agent_worker.turn.stopping import Stop
from shared.background import every, in_background
from shared.db.engine import Database
from shared.db.tables import turns, workers
from shared.settings import Settings

# A worker whose event loop has stood still for this many leases is stuck, and its turns are let go.
_STUCK_LEASES = 5


class Lease:
    """Each renewal also compares the turns that Postgres has for this worker with those that it runs."""

    def __init__(self, settings: Settings, worker_id: UUID, attempts: Callable[[], list[Attempt]]) -> None:
        self._settings, self._seconds = settings, settings.lease_seconds
        self._attempts = attempts
        self._worker_loop = asyncio.get_running_loop()
        self._loop_ran_at = time.monotonic()
        until = {"lease_until": func.now() + timedelta(seconds=self._seconds)}
        renewal = insert(workers).values(id=worker_id, **until)
        renewal = renewal.on_conflict_do_update(index_elements=["id"], set_=until)
        is_aborted = turns.c.abort_requested_at.is_not(None)
        ours = select(turns.c.id, turns.c.attempt, is_aborted).where(turns.c.worker_id == worker_id)
        self._renew_and_list_turns = ours.add_cte(renewal.cte())

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        stop: Future[None] = Future()
        with ThreadPoolExecutor(1, "lease") as thread:
            ended = self._worker_loop.run_in_executor(thread, asyncio.run, self._renew_until(stop))
            try:
                async with in_background(every(self._seconds, self._note_that_the_loop_runs)):
                    yield
            finally:
                stop.set_result(None)
                await ended

    async def _note_that_the_loop_runs(self) -> None:
        self._loop_ran_at = time.monotonic()

    async def _renew_until(self, stop: Future[None]) -> None:
        db = Database(self._settings, pool_size=1)

        async def renew_lease() -> None:
            if time.monotonic() - self._loop_ran_at < _STUCK_LEASES * self._seconds:
                async with db.connection(seconds=self._seconds / 2) as conn:
                    await self._renew(conn)

        try:
            async with in_background(every(self._seconds / 4, renew_lease)):
                await asyncio.wrap_future(stop)
        finally:
            await db.close()

    async def _renew(self, conn: AsyncConnection) -> None:
        claimed = {(each.claim.id, each.claim.attempt): each for each in self._attempts() if each.claim}
        rows = await conn.execute(self._renew_and_list_turns)
        is_aborted = {(turn_id, attempt): aborted for turn_id, attempt, aborted in rows}
        for key, attempt in claimed.items():
            if key not in is_aborted:
                self._worker_loop.call_soon_threadsafe(attempt.stopper.stop, Stop.FENCED)
            elif is_aborted[key]:
                self._worker_loop.call_soon_threadsafe(attempt.stopper.stop, Stop.ABORT)
        # An attempt may have crashed, or never heard that its claim succeeded. The sweep then finds its turn.
        running = {each.turn_id for each in self._attempts()}
        if orphans := [key for key in is_aborted if key[0] not in running]:
            is_orphan = tuple_(turns.c.id, turns.c.attempt).in_(orphans) & turns.c.worker_id.is_not(None)
            free = select(turns.c.id).where(is_orphan).with_for_update(key_share=True, skip_locked=True)
            await conn.execute(update(turns).where(turns.c.id.in_(free)).values(worker_id=None))


async def forget_old_workers(conn: AsyncConnection) -> None:
    await conn.execute(delete(workers).where(workers.c.lease_until < func.now() - timedelta(hours=1)))
