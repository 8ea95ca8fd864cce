"""Holds a worker's attempts: starts them, renews their leases, passes on aborts, and drains at shutdown."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from agent_worker.turn.attempt import Attempt, Workbench
from agent_worker.turn.leases import Leases
from agent_worker.turn.stopping import Stop
from shared.background import cancel_all, every, in_background
from shared.bus.signals import ABORTS
from shared.bus.wake import listen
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
        self._backends.subscriber.subscribe(ABORTS, self)
        # Their thread calls this. Copying the values is one step, which no other thread can interrupt.
        leases = Leases(self._settings, lambda: list(self._attempts.values()))
        try:
            async with (
                leases.renewing(),
                in_background(
                    listen(self._settings.redis_url, "turns", self._start, self._room),
                    every(1, self._start_overlooked),
                    every(1, self._start_suspect),
                ),
            ):
                yield
        finally:
            await cancel_all(*self._attempts)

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

    async def _wait(self, seconds: float) -> None:
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=seconds)
