"""Holds a worker's attempts: starts them, renews its lease, passes on aborts, and drains at shutdown.

A worker with room takes the turns that it is woken for, as they come. Once it is full there may be a backlog,
and one organisation's could fill the calls. So it then chooses from the rows, fairly, until none is left.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from agent_worker.turn import fair_order
from agent_worker.turn.attempt import Attempt
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.lease import Lease
from agent_worker.turn.stopping import Stop
from shared.background import cancel_all, every, in_background
from shared.bus.signals import ABORTS
from shared.bus.wake import forget_calls, listen
from shared.owners import tenant_of

_HANDOVER_SECONDS = 3
_CHOSEN_AT_ONCE = 50
_TENANTS_REMEMBERED = 200
# By then the worker that was woken for a turn has claimed it.
_OVERLOOKED_SECONDS = 1


class Supervisor:
    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._backends = context.backends
        self._settings = context.backends.settings
        self._attempts: dict[asyncio.Task[None], Attempt] = {}
        self._draining = False
        self._has_backlog = False
        self._slot_is_free = asyncio.Event()
        # Those whose turns have lately given up a slot, the latest first.
        self._served: deque[str] = deque(maxlen=_TENANTS_REMEMBERED)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._backends.subscriber.subscribe(ABORTS, self)
        # Its thread calls this. Copying the values is one step, which no other thread can interrupt.
        lease = Lease(self._settings, self._context.claimer.worker_id, lambda: list(self._attempts.values()))
        try:
            async with (
                lease.renewing(),
                in_background(
                    listen(self._settings.redis_url, "turns", self._start, self._room_for_calls),
                    every(1, self._start_queued, self._slot_is_free),
                    every(1, self._start_poison_turn),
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
        await self._context.publisher.flushed(1)

    def on_subscribed(self) -> None:
        """An abort that was missed meanwhile is still in its flag and on its row."""

    def on_message(self, data: bytes) -> None:
        turn_id = data.decode()
        for attempt in self._attempts.values():
            if str(attempt.turn_id) == turn_id:
                attempt.stopper.stop(Stop.ABORT)

    def _room(self) -> int:
        return 0 if self._draining else self._settings.worker_turns - len(self._attempts)

    def _room_for_calls(self) -> int:
        return 0 if self._has_backlog else self._room()

    def _start(self, turn_id: str, *, is_poison: bool = False) -> None:
        if self._room() > 0:
            attempt = Attempt(self._context, UUID(turn_id), is_poison=is_poison)
            task = asyncio.create_task(attempt.run(), name=f"turn {turn_id}", context=contextvars.Context())
            self._attempts[task] = attempt
            task.add_done_callback(self._free_slot)
            self._has_backlog |= self._room() <= 0

    def _free_slot(self, task: asyncio.Task[None]) -> None:
        if claim := self._attempts.pop(task).claim:
            if (tenant := tenant_of(claim.user_id)) in self._served:
                self._served.remove(tenant)
            self._served.appendleft(tenant)
        if self._has_backlog:
            self._slot_is_free.set()

    async def _start_queued(self) -> None:
        """Starts turns of the backlog or, without one, those for which no worker was woken."""
        if self._room() <= 0:
            return
        if not self._has_backlog:
            await self._start_next(_OVERLOOKED_SECONDS)
        elif not await self._start_next(0):
            # The calls for the backlog are stale by now, and would stand in front of new ones.
            await forget_calls(self._backends.redis, "turns")
            self._has_backlog = await self._start_next(0)
        if self._has_backlog and self._room() > 0:
            self._slot_is_free.set()

    async def _start_next(self, waited_seconds: float) -> bool:
        """Starts the turns that are next, and tells whether more may be left."""
        count = min(self._room(), _CHOSEN_AT_ONCE)
        starting = [attempt.turn_id for attempt in self._attempts.values() if not attempt.claim]
        async with self._backends.db.connection() as conn:
            turn_ids = await fair_order.next_in_line(
                conn, count, waited_seconds, list(self._served), starting
            )
        for turn_id in turn_ids:
            self._start(str(turn_id))
        return len(turn_ids) == count

    async def _start_poison_turn(self) -> None:
        if self._room() > 0 and not any(attempt.is_poison for attempt in self._attempts.values()):
            async with self._backends.db.connection() as conn:
                turn_id = await fair_order.oldest_poison_turn(conn)
            if turn_id:
                self._start(str(turn_id), is_poison=True)

    async def _wait(self, seconds: float) -> None:
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=seconds)
