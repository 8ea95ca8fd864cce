"""Runs a worker's attempts: starts them, passes on aborts, and drains them at shutdown.

A worker with room is assigned new turns as they are accepted, and is woken for any turn that is queued. Once
it is full there may be a backlog, which one organisation's turns could dominate. So it then picks from the
queued turns in a fair order, until none is left.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

import msgspec
import structlog
from cachetools import TTLCache
from sqlalchemy import select

from agent_worker.turn import fair_order
from agent_worker.turn.attempt import Attempt
from agent_worker.turn.claim import Claim, decode_claim
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.lease import Lease, RunningTurn
from agent_worker.turn.stopping import Stop
from shared.background import cancel_all, every, in_background
from shared.bus.signals import ABORTS
from shared.bus.wake import drop_wake_ups, listen
from shared.db.tables import turns
from shared.errors import Unavailable
from shared.owners import tenant_of
from shared.turns import state
from shared.turns.assignment import channel_of, return_to_queue, stop_assigning

log = structlog.get_logger()

_HANDOVER_SECONDS = 3
_LEAVE_SECONDS = 1
_CHOSEN_AT_ONCE = 50
_TENANTS_REMEMBERED = 200
# By then the worker that was woken for a turn has claimed it.
_OVERLOOKED_SECONDS = 1
# By then the message with an assigned turn's claim has arrived, unless it was lost.
_UNDELIVERED = timedelta(seconds=0.5)
_TURNS_REMEMBERED, _REMEMBER_SECONDS = 100_000, 600


@dataclass(eq=False)
class _Listener:
    on_message: Callable[[bytes], None]

    def on_subscribed(self) -> None:
        """Does nothing: the next lease renewal finds any abort or assignment missed while unsubscribed."""


class Supervisor:
    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._backends = context.backends
        self._settings = context.backends.settings
        self._attempts: dict[asyncio.Task[None], Attempt] = {}
        self._draining = False
        self._has_backlog = False
        self._slot_is_free = asyncio.Event()
        # The tenants whose turns have lately given up a slot, the latest first.
        self._served: deque[str] = deque(maxlen=_TENANTS_REMEMBERED)
        # The turns that this worker has lately started or declined. A late claim for one is ignored.
        self._seen: TTLCache[UUID, bool] = TTLCache(_TURNS_REMEMBERED, _REMEMBER_SECONDS)
        # The turns to give back: those that it never started, and those whose attempt has crashed.
        self._declined: list[UUID] = []
        self._orphans: list[RunningTurn] = []
        self._has_turns_to_give_back = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        claimer, subscriber = self._context.claimer, self._backends.subscriber
        subscriber.subscribe(ABORTS, _Listener(self._on_abort))
        subscriber.subscribe(channel_of(claimer.worker_id), assigned := _Listener(self._on_assigned))
        lease = Lease(self._settings, claimer, lambda: self._room_for_new_turns() > 0, self._reconcile)
        try:
            async with (
                lease.renewing(),
                in_background(
                    listen(self._settings.redis_url, "turns", self._on_wake_up, self._room_for_new_turns),
                    every(1, self._start_queued, self._slot_is_free),
                    every(1, self._start_poison_turn),
                    every(1, self._give_back, self._has_turns_to_give_back),
                ),
            ):
                yield
            await self._leave()
        finally:
            subscriber.unsubscribe(channel_of(claimer.worker_id), assigned)
            await cancel_all(*self._attempts)

    async def drain(self) -> None:
        """Stops taking turns, waits for the running ones, and requeues those that do not finish in time."""
        self._draining = True
        await self._wait(self._settings.drain_seconds)
        for attempt in self._attempts.values():
            attempt.stopper.stop(Stop.HANDOVER)
        await self._wait(_HANDOVER_SECONDS)
        await self._context.publisher.flushed(1)

    async def _leave(self) -> None:
        """Gives back the assigned turns that were never started, so that none waits for the lease to end."""
        self._draining, worker_id = True, self._context.claimer.worker_id
        try:
            async with asyncio.timeout(_LEAVE_SECONDS):
                async with self._backends.db.connection() as conn:
                    await stop_assigning(conn, worker_id)
                    assigned = await conn.scalars(
                        select(turns.c.id).where(state.IS_LIVE, turns.c.worker_id == worker_id)
                    )
                for turn_id in set(assigned) - self._under_way():
                    if turn_id not in self._seen:
                        self._decline(turn_id)
                await self._give_back()
        except (Unavailable, TimeoutError):
            log.warning("turns_left_to_the_sweep")

    def _under_way(self) -> set[UUID]:
        return {attempt.turn_id for attempt in self._attempts.values()}

    def _room(self) -> int:
        return 0 if self._draining else self._settings.worker_turns - len(self._attempts)

    def _room_for_new_turns(self) -> int:
        return 0 if self._has_backlog else self._room()

    def _on_abort(self, data: bytes) -> None:
        turn_id = data.decode()
        for attempt in self._attempts.values():
            if str(attempt.turn_id) == turn_id:
                attempt.stopper.stop(Stop.ABORT)

    def _on_wake_up(self, turn_id: str) -> None:
        self._start(UUID(turn_id))

    def _on_assigned(self, data: bytes) -> None:
        try:
            claim = decode_claim(data)
        except msgspec.DecodeError:
            log.exception("claim_unreadable")
            return
        if claim.id in self._seen:
            return
        if self._room_for_new_turns() > 0:
            self._start(claim.id, claim)
        else:
            self._decline(claim.id)

    def _start(self, turn_id: UUID, claim: Claim | None = None, *, is_poison: bool = False) -> None:
        if self._room() > 0:
            attempt = Attempt(self._context, turn_id, claim, is_poison=is_poison)
            task = asyncio.create_task(attempt.run(), name=f"turn {turn_id}", context=contextvars.Context())
            self._attempts[task], self._seen[turn_id] = attempt, True
            task.add_done_callback(self._free_slot)
            self._has_backlog |= self._room() <= 0

    def _free_slot(self, task: asyncio.Task[None]) -> None:
        attempt = self._attempts.pop(task)
        self._seen[attempt.turn_id] = True
        if attempt.claim:
            if (tenant := tenant_of(attempt.claim.user_id)) in self._served:
                self._served.remove(tenant)
            self._served.appendleft(tenant)
        if self._has_backlog:
            self._slot_is_free.set()

    def _reconcile(self, read_at: float, running: list[RunningTurn]) -> None:
        """Stops attempts whose turns were aborted or lost, and releases assigned turns that are not running.

        `running` is the list of this worker's turns that Postgres had at the time `read_at`.
        """
        is_aborted = {(turn.id, turn.attempt): turn.abort_requested for turn in running}
        for attempt in self._attempts.values():
            if attempt.claim and attempt.claimed_at < read_at:
                if (key := (attempt.turn_id, attempt.claim.attempt)) not in is_aborted:
                    attempt.stopper.stop(Stop.FENCED)
                elif is_aborted[key]:
                    attempt.stopper.stop(Stop.ABORT)
        under_way = self._under_way()
        others = [turn for turn in running if turn.id not in under_way and turn.since_claim > _UNDELIVERED]
        self._orphans = [turn for turn in others if turn.id in self._seen]
        for turn in others:
            if turn.id not in self._seen:
                self._decline(turn.id)

    def _decline(self, turn_id: UUID) -> None:
        self._seen[turn_id] = True
        self._declined.append(turn_id)
        self._has_turns_to_give_back.set()

    async def _give_back(self) -> None:
        worker_id = self._context.claimer.worker_id
        while self._declined:
            await return_to_queue(self._backends, self._declined[0], worker_id)
            self._declined.pop(0)
        while self._orphans:
            turn = self._orphans.pop()
            # It may have been returned to the queue and claimed again since it was listed.
            if turn.id not in self._under_way():
                async with self._backends.db.connection() as conn:
                    await state.abandon(conn, turn.id, turn.attempt, worker_id)

    async def _start_queued(self) -> None:
        """Starts queued turns: the backlog if there is one, or else those whose wake-up was lost."""
        if self._room() <= 0:
            return
        if not self._has_backlog:
            await self._start_next(_OVERLOOKED_SECONDS)
        elif not await self._start_next(0):
            # The wake-ups for the backlog are stale by now, and would stand in front of new ones.
            await drop_wake_ups(self._backends.redis, "turns")
            self._has_backlog = await self._start_next(0)
        if self._has_backlog and self._room() > 0:
            self._slot_is_free.set()

    async def _start_next(self, waited_seconds: float) -> bool:
        """Starts the next queued turns in fair order. Returns whether more may be waiting."""
        count = min(self._room(), _CHOSEN_AT_ONCE)
        starting = [attempt.turn_id for attempt in self._attempts.values() if not attempt.claim]
        async with self._backends.db.connection() as conn:
            turn_ids = await fair_order.next_in_line(
                conn, count, waited_seconds, list(self._served), starting
            )
        for turn_id in turn_ids:
            self._start(turn_id)
        return len(turn_ids) == count

    async def _start_poison_turn(self) -> None:
        if self._room() > 0 and not any(attempt.is_poison for attempt in self._attempts.values()):
            async with self._backends.db.connection() as conn:
                turn_id = await conn.scalar(fair_order.OLDEST_POISON_TURN)
            if turn_id:
                self._start(turn_id, is_poison=True)

    async def _wait(self, seconds: float) -> None:
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=seconds)
