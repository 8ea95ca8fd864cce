"""One attempt at an export, import or replay. Each write first checks that the attempt still owns the job."""

import copy
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Failure
from shared.db.engine import Database
from shared.db.tables import job_pieces, jobs
from shared.jobs import JobKind, Progress
from shared.outbox import emit
from shared.settings import Settings

STEP_SECONDS = 300
_REPORT_SECONDS = 0.5


class JobLost(Exception):
    """The job was deleted, or another attempt has it."""


@dataclass(slots=True)
class JobClaim:
    """The row of a job, as read by the worker that has claimed it."""

    id: UUID
    attempt: int
    lost_attempts: int
    user_id: str
    admin: bool
    kind: JobKind
    options: dict[str, Any] | None
    size: int | None
    progress: Progress

    @property
    def is_held(self) -> ColumnElement[bool]:
        """A SQL condition that matches the job's row as long as this attempt owns the job."""
        this_attempt = (jobs.c.id == self.id) & (jobs.c.attempt == self.attempt)
        return this_attempt & (jobs.c.status == "running") & (jobs.c.user_id == self.user_id)


class Job:
    def __init__(self, claim: JobClaim, db: Database, settings: Settings) -> None:
        self.claim, self.db, self.settings = claim, db, settings
        self.id, self.user_id, self.progress = claim.id, claim.user_id, claim.progress
        self._reported_at = 0.0

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        """Commits the block's work together with `progress`. If the block fails, both are rolled back."""
        before = replace(
            self.progress,
            counts=copy.copy(self.progress.counts),
            skipped=self.progress.skipped.copy(),
            skipped_counts=self.progress.skipped_counts.copy(),
        )
        try:
            async with self.db.transaction(seconds=STEP_SECONDS) as conn:
                held = select(jobs.c.id).where(self.claim.is_held).with_for_update(key_share=True)
                if await conn.scalar(held) is None:
                    raise JobLost
                yield conn
                await conn.execute(update(jobs).filter_by(id=self.id).values(progress=self.progress))
        except Exception:
            self.progress = before
            raise
        self._reported_at = time.monotonic()

    async def report(self) -> None:
        """Stores `progress`, unless a transaction has just done so."""
        if time.monotonic() - self._reported_at > _REPORT_SECONDS:
            async with self.transaction():
                pass

    async def finish(self, size: int | None = None) -> None:
        """Ends the job as done. `size` is that of the file which it has made."""
        async with self.transaction() as conn:
            self.progress.done = self.progress.total
            await end_job(conn, self.claim, self.settings, size=size)

    async def fail(self, failure: Failure) -> None:
        async with self.transaction() as conn:
            await end_job(conn, self.claim, self.settings, failure=failure)


async def end_job(
    conn: AsyncConnection,
    claim: JobClaim,
    settings: Settings,
    *,
    failure: Failure | None = None,
    size: int | None = None,
) -> None:
    """Ends a job if this attempt still owns it. The job's file is deleted unless `size` is given."""
    ended = update(jobs).where(claim.is_held)
    ended = ended.values(
        status="failed" if failure else "done",
        error=failure,
        size=size,
        ended_at=func.now(),
        expires_at=func.now() + timedelta(seconds=settings.job_keep_seconds),
    )
    if not (await conn.execute(ended)).rowcount:
        return
    await emit(conn, "job.failed" if failure else "job.done", claim.user_id, job_id=claim.id, kind=claim.kind)
    if size is None:
        await conn.execute(delete(job_pieces).filter_by(job_id=claim.id))
