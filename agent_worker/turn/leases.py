"""Renews the leases of a worker's turns, from a thread of its own.

On the worker's event loop a renewal would queue behind all its streams, several times over. A worker that is
merely busy would then lose its turns to others, which are as busy.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager

from agent_worker.turn.attempt import Attempt
from agent_worker.turn.stopping import Stop
from shared.background import every, in_background
from shared.db.engine import Database
from shared.settings import Settings
from shared.turns import state

# A worker whose event loop has stood still for this many leases is stuck, and its turns are let go.
_STUCK_LEASES = 5


class Leases:
    def __init__(self, settings: Settings, attempts: Callable[[], list[Attempt]]) -> None:
        self._settings, self._seconds = settings, settings.lease_seconds
        self._attempts = attempts
        self._worker_loop = asyncio.get_running_loop()
        self._loop_ran_at = time.monotonic()

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        stop: Future[None] = Future()
        with ThreadPoolExecutor(1, "leases") as thread:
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

        async def renew_leases() -> None:
            if time.monotonic() - self._loop_ran_at < _STUCK_LEASES * self._seconds:
                await self._renew(db)

        try:
            async with in_background(every(self._seconds / 4, renew_leases)):
                await asyncio.wrap_future(stop)
        finally:
            await db.close()

    async def _renew(self, db: Database) -> None:
        held = {(each.claim.id, each.claim.attempt): each for each in self._attempts() if each.claim}
        if not held:
            return
        async with db.connection(seconds=self._seconds / 2) as conn:
            is_aborted = await state.renew_leases(conn, list(held), self._seconds)
        for key, attempt in held.items():
            if key not in is_aborted:
                self._worker_loop.call_soon_threadsafe(attempt.stopper.stop, Stop.FENCED)
            elif is_aborted[key]:
                self._worker_loop.call_soon_threadsafe(attempt.stopper.stop, Stop.ABORT)
