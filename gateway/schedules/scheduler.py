"""Starts the turns of schedules that are due. Every gateway does so, and none leads.

A gateway claims a batch of due runs, accepts a turn for each, and then records them. If it dies in between,
the claim expires and another gateway repeats the accept, whose idempotency key gives it the same turn.
"""

import asyncio
import hashlib
import time
from datetime import timedelta
from uuid import UUID

import structlog
from cachetools import TTLCache
from prometheus_client import Gauge, Histogram

from gateway.schedules import runs
from gateway.schedules.pausing import KEY_REVOKED, USER_DISABLED
from gateway.schedules.runs import DueRun, RunRecord
from gateway.schedules.times import next_time
from gateway.state import Gateway
from shared.accepting import Idempotency, Placement, TurnRequest, accept_turn
from shared.background import every
from shared.chats import Message, Text
from shared.db.owner_check import UserDisabled, set_current_request
from shared.errors import ApiError, NotFound, Unavailable
from shared.metrics import WAIT_BUCKETS
from shared.owners import tenant_of
from shared.schedule_pauses import Reason
from shared.users import StaleKey, User

log = structlog.get_logger()

_DELAY = Histogram(
    "anabranch_schedule_delay_seconds", "Time from a run's due time to its start.", buckets=WAIT_BUCKETS
)
_OVERDUE = Gauge("anabranch_schedule_overdue_seconds", "How long the oldest run that is due has waited.")

_POLL_SECONDS = 1
# A batch is what the pace allows in this time.
_BATCH_SECONDS = 0.5
_CLAIM_SECONDS = 10
# How far starts may catch up with the pace, which makes up for the queries between two batches.
_CATCH_UP_SECONDS = 0.1
_HOOKS_AT_ONCE = 32
_HELD_BACK_TENANTS = 10_000
# The limits that make room by themselves within a short time.
_PASSING_LIMITS = ("live_turn_limit", "rate_limit")
_LAST_IS_LIVE = Reason("still_running", "The run before it had not ended.")
_CRASHED = Reason("internal_error", "The run could not be started. The gateway's log has the cause.")


class Scheduler:
    def __init__(self, gateway: Gateway) -> None:
        self._acceptor, self._db, self._settings = gateway.acceptor, gateway.db, gateway.settings
        self._more_is_due = asyncio.Event()
        self._next_start = 0.0
        # Requests share a few connections for accepting, and must find one free. But a hook may be slow.
        self._starting = asyncio.Semaphore(_HOOKS_AT_ONCE if "input" in gateway.hooks.kinds else 2)
        # The organisations that have just met a limit, and whose other runs would meet it too.
        self._held_back: TTLCache[str, bool] = TTLCache(_HELD_BACK_TENANTS, _POLL_SECONDS)

    async def run(self) -> None:
        await every(_POLL_SECONDS, self.tick, self._more_is_due)

    async def tick(self) -> None:
        """Closes the runs whose turns have ended, and starts one batch of those that are due."""
        await runs.close_ended_runs(self._db, self._settings)
        claimed_at = time.monotonic()
        if not (batch := await self._claim()):
            return
        async with asyncio.TaskGroup() as group:
            tasks = []
            for run in batch:
                await self._keep_pace()
                tasks.append(group.create_task(self._try(run, claimed_at)))
        if records := [record for task in tasks if (record := task.result())]:
            await runs.record_runs(self._db, self._settings, records)
        self._more_is_due.set()

    async def _claim(self) -> list[DueRun]:
        # A transaction has the setting that keeps a cached plan from scanning a table that has since grown.
        async with self._db.transaction() as conn:
            overdue = await runs.longest_overdue(conn)
            _OVERDUE.set(overdue.total_seconds() if overdue else 0)
            if overdue is None or not (room := await runs.free_slots(conn, self._settings)):
                return []
            count = min(room, max(1, int(self._settings.schedule_starts_per_second * _BATCH_SECONDS)))
            return await runs.claim_due(conn, count, _CLAIM_SECONDS, list(self._held_back))

    async def _keep_pace(self) -> None:
        now = time.monotonic()
        start = max(self._next_start, now - _CATCH_UP_SECONDS)
        self._next_start = start + 1 / self._settings.schedule_starts_per_second
        await asyncio.sleep(max(0, start - now))

    async def _try(self, run: DueRun, claimed_at: float) -> RunRecord | None:
        """Returns what became of a run, or None if it stays due."""
        structlog.contextvars.bind_contextvars(schedule_id=run.schedule_id)
        # Nothing is stored for a user who was erased or moved after the claim.
        set_current_request(claimed_at, run.user_id, run.key_id)
        record = RunRecord(run.schedule_id, run.due_at)
        try:
            # Counting from the claim collapses the runs that were missed into this one.
            record.next_at = next_time(run.cron, run.timezone, run.claimed_at) if run.cron else None
            async with self._starting:
                # After the claim has expired, what it read may no longer be true.
                is_claimed = time.monotonic() - claimed_at < _CLAIM_SECONDS
                return record if is_claimed and await self._start(run, record, claimed_at) else None
        except Unavailable as error:
            log.warning("run_not_started", part=error.part)
            return None
        except Exception:
            log.exception("run_failed")
            record.outcome, record.reason = "failed", _CRASHED
            return record

    async def _start(self, run: DueRun, record: RunRecord, claimed_at: float) -> bool:
        """Accepts the run's turn, and fills in `record`. Returns False if the run is to be tried again."""
        if run.last_is_live:
            record.outcome, record.reason = "skipped", _LAST_IS_LIVE
            return True
        # A run has no token, so it has neither an admin's rights nor a JWT's groups.
        user = User(run.user_id, admin=False, key_id=run.key_id, is_verified=False)
        request = TurnRequest(
            agent=run.agent or "",
            switch_agent=bool(run.agent),
            timezone=run.timezone,
            custom_data={"schedule_id": str(run.schedule_id), "due_at": run.due_at.isoformat()},
            if_busy="queue",
            is_unattended=True,
            only_groups=run.groups,
        )
        placement = Placement(chat_uid=run.chat_id, question=Message("user", [Text(run.message)]))
        key = hashlib.sha256(f"{run.schedule_id} {run.due_at.isoformat()}".encode()).digest()
        try:
            accepted = await accept_turn(self._acceptor, user, request, placement, Idempotency(key, key))
        except StaleKey:
            record.reason, record.pauses = KEY_REVOKED, True
        except UserDisabled:
            record.reason, record.pauses = USER_DISABLED, True
        except Unavailable:
            raise
        except ApiError as error:
            if error.code == "user_removed":
                # The schedule is being erased too, or it has moved and is claimed again for its new owner.
                return False
            if error.code in _PASSING_LIMITS and error.retry_after:
                await self._wait_for_limit(run, error, error.retry_after)
                return False
            record.reason, record.pauses = Reason(error.code, error.message), isinstance(error, NotFound)
        else:
            record.turn_id = accepted if isinstance(accepted, UUID) else accepted.id
            delay = run.claimed_at - run.due_at + timedelta(seconds=time.monotonic() - claimed_at)
            _DELAY.observe(delay.total_seconds())
            return True
        record.outcome = "failed"
        return True

    async def _wait_for_limit(self, run: DueRun, limit: ApiError, seconds: int) -> None:
        if limit.details["scope"] == "org":
            self._held_back[tenant_of(run.user_id)] = True
        async with self._db.connection() as conn:
            await runs.postpone(conn, run, seconds)
