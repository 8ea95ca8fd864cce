"""Claims the jobs that are due, and holds each one's lease while its work is done."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any

import structlog
from sqlalchemy import case, delete, exists, func, select, update

from agent_worker import metrics
from agent_worker.portability.child import run_job
from agent_worker.portability.job import STEP_SECONDS, Job, JobClaim, end_job
from agent_worker.portability.slots import Slots
from shared.backends import Backends
from shared.background import cancel_all
from shared.chats import Failure
from shared.db.rows import from_row
from shared.db.tables import jobs
from shared.errors import Unavailable
from shared.jobs import announce_job
from shared.notes.tasks import wake_indexer
from shared.process import Caps, Child, ChildError

log = structlog.get_logger()

_MOST_LOST_ATTEMPTS = 5
_GAVE_UP = Failure(
    "job_lost", "The job broke off again and again. The worker's log says why.", retryable=True
)
_TOO_SLOW = Failure("timeout", "The job took too long.", retryable=True, setting="ANABRANCH_JOB_SECONDS")

_other = jobs.alias("other").c
_WAS_LOST = (jobs.c.status == "running") & (jobs.c.lease_until < func.now())
_IS_STARTABLE = (jobs.c.status == "queued") & ~exists().where(
    _other.user_id == jobs.c.user_id, _other.status == "running"
)
_DUE = select(jobs.c.id).where(jobs.c.ended_at.is_(None), _WAS_LOST | _IS_STARTABLE)
# Without it two workers could each start one of the same user's jobs.
_ONE_CLAIM_AT_A_TIME = select(func.pg_advisory_xact_lock(func.hashtextextended("claims of jobs", 0)))


class JobRunner:
    def __init__(self, backends: Backends, run_replay: Callable[[Job], Coroutine[Any, Any, None]]) -> None:
        self._run_replay = run_replay
        self._backends, self._db, self._settings = backends, backends.db, backends.settings
        self._lease_until = func.clock_timestamp() + timedelta(
            seconds=backends.settings.background_lease_seconds
        )
        self._slots = Slots(backends.settings.worker_jobs)
        # Each claim must see the slot that the one before it took.
        self._claiming = asyncio.Lock()

    async def run_next(self) -> None:
        """Runs the next job that is due, if there is one that this worker has room for."""
        async with self._claiming:
            if self._slots.are_full or (claim := await self._claim()) is None:
                return
            self._slots.take(claim.user_id)
        try:
            with (
                metrics.LIVE_JOBS.track_inprogress(),
                structlog.contextvars.bound_contextvars(job_id=claim.id),
            ):
                await self._run(claim)
        finally:
            self._slots.release(claim.user_id)
        await self.announce_if_due()

    async def announce_if_due(self) -> None:
        """Wakes a worker if a job is due, in case Redis lost the wake-up or the job's worker died."""
        async with self._db.connection() as conn:
            due = await conn.scalar(self._slots.next_of(_DUE))
        if due and not self._slots.are_full:
            await announce_job(self._backends.redis.connection_pool)

    async def remove_expired(self) -> None:
        expired = select(jobs.c.id).where(jobs.c.expires_at < func.now()).limit(1)
        remove_one = delete(jobs).where(
            jobs.c.id == expired.with_for_update(skip_locked=True).scalar_subquery()
        )
        while True:
            async with self._db.connection(seconds=STEP_SECONDS) as conn:
                if not (await conn.execute(remove_one)).rowcount:
                    return

    async def _claim(self) -> JobClaim | None:
        due = self._slots.next_of(_DUE).with_for_update(key_share=True, skip_locked=True)
        claim = update(jobs).where(jobs.c.id == due.correlate(None).scalar_subquery())
        claim = claim.values(
            status="running",
            attempt=jobs.c.attempt + 1,
            lost_attempts=jobs.c.lost_attempts + case((jobs.c.status == "running", 1), else_=0),
            lease_until=self._lease_until,
        )
        async with self._db.transaction() as conn:
            await conn.execute(_ONE_CLAIM_AT_A_TIME)
            row = (await conn.execute(claim.returning(jobs))).first()
        return from_row(row, JobClaim) if row else None

    async def _run(self, claim: JobClaim) -> None:
        failure = _GAVE_UP if claim.lost_attempts >= _MOST_LOST_ATTEMPTS else None
        if not failure:
            try:
                with metrics.JOB_SECONDS.labels(claim.kind).time():
                    await asyncio.wait_for(self._work(claim), self._settings.job_seconds)
            except TimeoutError:
                failure = _TOO_SLOW
            except asyncio.CancelledError:
                await self._hand_back(claim)
                raise
        async with self._db.transaction(seconds=STEP_SECONDS) as conn:
            if failure:
                await end_job(conn, claim, self._settings, failure=failure)
            status = await conn.scalar(select(jobs.c.status).filter_by(id=claim.id, attempt=claim.attempt))
        # A job that broke off is taken up again when its lease has run out.
        outcome = status if status in ("done", "failed") else "interrupted"
        metrics.JOBS.labels(claim.kind, outcome).inc()
        log.info("job_ended", kind=claim.kind, outcome=outcome, attempt=claim.attempt)
        if claim.kind == "import":
            await wake_indexer(self._backends)

    async def _work(self, claim: JobClaim) -> None:
        settings = self._settings
        # A replay mostly waits for a model, and needs the worker's models and tools.
        if claim.kind == "replay":
            await self._while_held(claim, self._run_replay(Job(claim, self._db, settings)))
            return
        async with Child(Caps(seconds=settings.job_seconds), shares_stderr=True) as child:
            try:
                await self._while_held(claim, child.call(run_job, settings, claim, os.getpid()))
            except ChildError as error:
                log.error("job_crashed", cause=str(error))

    async def _while_held(self, claim: JobClaim, work: Coroutine[Any, Any, None]) -> None:
        """Runs the work and renews the job's lease, until the work ends or the job is lost."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=self._settings.background_lease_seconds / 4))[0]:
                if not await self._renew(claim):
                    return
            task.result()
        finally:
            await cancel_all(task)

    async def _renew(self, claim: JobClaim) -> bool:
        """Renews the job's lease. Returns False if the job is lost, and True if Postgres is unavailable."""
        try:
            async with self._db.connection(seconds=STEP_SECONDS) as conn:
                renew = update(jobs).where(claim.is_held).values(lease_until=self._lease_until)
                return bool((await conn.execute(renew)).rowcount)
        except Unavailable:
            return True

    async def _hand_back(self, claim: JobClaim) -> None:
        """Requeues the job for another worker. If this fails, the job is retried when its lease expires."""
        with suppress(Unavailable):
            async with self._db.connection(seconds=1) as conn:
                await conn.execute(update(jobs).where(claim.is_held).values(status="queued"))
