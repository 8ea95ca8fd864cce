"""Holds a worker's attempts: starts them, renews their leases, passes on aborts, and drains at shutdown."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from agent_worker.turn.attempt import Attempt, Workbench
from agent_worker.turn.stopping import Stop
from shared.background import cancel_all, every, in_background
from shared.bus.signals import ABORTS
from shared.bus.wake import listen
from shared.db.engine import Database
from shared.turns import state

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
                listen(self._settings.redis_url, "turns", self._start, self._room),
                every(1, self._start_overlooked),
                every(1, self._start_suspect),
                every(self._settings.lease_seconds / 8, renew_leases),
            ):
                yield
        finally:
            await cancel_all(*self._attempts)
            await lease_db.close()

    async def drain(self) -> None:
        """Takes no more turns, waits for the live ones, and hands over those that are left."""
        self._draining = True
        await self._wait(self._settings.drain_seconds)
        for attempt in self._attempts.values():
            attempt.stopper.stop(Stop.HANDOVER)
        await self._wait(_HANDOVER_SECONDS)
        await self._bench.publisher.flushed(1)

    def on_subscribed(self) -> None:
        """An abort that was missed meanwhile is still in its flag and on its row."""

    def on_message(self, data: bytes) -> None:
        turn_id = data.decode()
        for attempt in self._attempts.values():
            if str(attempt.turn_id) == turn_id:
                attempt.stopper.stop(Stop.ABORT)

    def _room(self) -> int:
        return 0 if self._draining else self._settings.worker_turns - len(self._attempts)

    def _start(self, turn_id: str, *, suspect: bool = False) -> None:
        if self._room() > 0:
            attempt = Attempt(self._bench, UUID(turn_id), suspect=suspect)
            task = asyncio.create_task(attempt.run(), name=f"turn {turn_id}", context=contextvars.Context())
            self._attempts[task] = attempt
            task.add_done_callback(self._attempts.pop)

    async def _start_overlooked(self) -> None:
        if (room := self._room()) > 0:
            async with self._backends.db.connection() as conn:
                turn_ids = await state.overlooked(conn, min(room, _OVERLOOKED_AT_ONCE), suspects=False)
            for turn_id in turn_ids:
                self._start(str(turn_id))

    async def _start_suspect(self) -> None:
        if self._room() > 0 and not any(attempt.suspect for attempt in self._attempts.values()):
            async with self._backends.db.connection() as conn:
                turn_ids = await state.overlooked(conn, 1, suspects=True)
            for turn_id in turn_ids:
                self._start(str(turn_id), suspect=True)

    async def _renew(self, db: Database) -> None:
        held = [(attempt, attempt.claim) for attempt in self._attempts.values() if attempt.claim]
        if not held:
            return
        lease = self._settings.lease_seconds
        async with db.connection(seconds=lease / 2) as conn:
            kept = await state.renew_leases(conn, [(claim.id, claim.attempt) for _, claim in held], lease)
        for attempt, claim in held:
            if (claim.id, claim.attempt) not in kept:
                attempt.stopper.stop(Stop.FENCED)
            elif kept[claim.id, claim.attempt]:
                attempt.stopper.stop(Stop.ABORT)

    async def _wait(self, seconds: float) -> None:
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=seconds)
