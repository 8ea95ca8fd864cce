"""Holds a worker's attempts: starts them, renews their leases, passes on aborts, and drains at shutdown."""

import asyncio
import contextvars
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from agent_worker.turn.attempt import Attempt, Workbench
from agent_worker.turn.leases import Stop, overlooked_turns, renew
from shared.background import cancel_all, every, in_background
from shared.bus.signals import ABORTS
from shared.db.engine import Database

_HANDOVER_SECONDS = 3
_OVERLOOKED_AT_ONCE = 50


class Supervisor:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._backends = bench.backends
        self._settings = bench.backends.settings
        self._attempts: dict[asyncio.Task[None], Attempt] = {}
        self._draining = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # A connection of its own, so that leases are renewed however busy the pool is.
        lease_db = Database(self._settings, pool_size=1)
        self._backends.subscriber.subscribe(ABORTS, self)

        async def renew_leases() -> None:
            await self._renew(lease_db)

        try:
            async with in_background(
                self._backends.jobs.consume(
                    "turns",
                    self._start,
                    room=self._room,
                    hold_back=self._hold_back,
                    idle=lambda: not self._attempts,
                ),
                every(1, self._start_overlooked),
                every(1, self._start_suspect),
                every(self._settings.lease_seconds / 8, renew_leases),
            ):
                yield
        finally:
            await cancel_all(*self._attempts)
            await lease_db.close()

    async def drain(self) -> None:
        """Take no more turns, wait for the live ones, and hand over those that are left."""
        self._draining = True
        await self._wait(self._settings.drain_seconds)
        for attempt in self._attempts.values():
            attempt.stop(Stop.HANDOVER)
        await self._wait(_HANDOVER_SECONDS)
        await self._bench.publisher.flushed(1)

    def on_subscribed(self) -> None:
        """An abort that was missed meanwhile is still in its flag and on its row."""

    def on_message(self, data: bytes) -> None:
        turn_id = data.decode()
        for attempt in self._attempts.values():
            if str(attempt.turn_id) == turn_id:
                attempt.stop(Stop.ABORT)

    def _room(self) -> int:
        return 0 if self._draining else self._settings.worker_turns - len(self._attempts)

    def _hold_back(self) -> float:
        """The busier worker reaches for a job a few milliseconds later, so the idler one gets it."""
        return 0.003 * math.log2(1 + len(self._attempts))

    def _start(self, turn_id: str, *, suspect: bool = False) -> None:
        if self._room() > 0:
            attempt = Attempt(self._bench, UUID(turn_id), suspect=suspect)
            task = asyncio.create_task(attempt.run(), name=f"turn {turn_id}", context=contextvars.Context())
            self._attempts[task] = attempt
            task.add_done_callback(self._attempts.pop)

    async def _start_overlooked(self) -> None:
        if (room := self._room()) > 0:
            async with self._backends.db.connection() as conn:
                turn_ids = await overlooked_turns(conn, min(room, _OVERLOOKED_AT_ONCE), suspect=False)
            for turn_id in turn_ids:
                self._start(str(turn_id))

    async def _start_suspect(self) -> None:
        if self._room() > 0 and not any(attempt.suspect for attempt in self._attempts.values()):
            async with self._backends.db.connection() as conn:
                turn_ids = await overlooked_turns(conn, 1, suspect=True)
            for turn_id in turn_ids:
                self._start(str(turn_id), suspect=True)

    async def _renew(self, db: Database) -> None:
        held = [(attempt, attempt.claim) for attempt in self._attempts.values() if attempt.claim]
        if not held:
            return
        lease = self._settings.lease_seconds
        async with db.connection(seconds=lease / 2) as conn:
            stops = await renew(conn, [claim for _, claim in held], lease)
        for attempt, claim in held:
            if reason := stops.get((claim.id, claim.attempt)):
                attempt.stop(reason)

    async def _wait(self, seconds: float) -> None:
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=seconds)
