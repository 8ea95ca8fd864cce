"""Runs a replay job: each of its turns that has no result yet, a few at a time."""

import asyncio

import msgspec
import structlog
from sqlalchemy import select, update

from agent_worker import metrics
from agent_worker.portability.job import Job, JobLost
from agent_worker.replay.case import replay_turn
from agent_worker.turn.context import WorkerContext
from shared.db.support_tables import replay_cases
from shared.jobs import ReplayOptions
from shared.text import to_json

log = structlog.get_logger()


async def run_replay(context: WorkerContext, job: Job) -> None:
    """Stores each case as it ends, so an attempt that takes over repeats only those that were under way."""
    options, case = msgspec.convert(job.claim.options, ReplayOptions), replay_cases.c
    of_this_job = case.job_id == job.id

    async def work() -> None:
        for position, turn_id in remaining:
            if comparison := await replay_turn(context, turn_id, job.user_id, options):
                async with job.transaction() as conn:
                    this = update(replay_cases).where(of_this_job, case.position == position)
                    await conn.execute(this.values(line=to_json(comparison)))
                    job.progress.done += 1
                metrics.REPLAYED_TURNS.labels(comparison.new.status).inc()

    try:
        async with job.db.connection() as conn:
            to_do = select(case.position, case.turn_id).where(of_this_job, case.line.is_(None))
            remaining = iter((await conn.execute(to_do.order_by(case.position))).all())
        async with asyncio.TaskGroup() as tasks:
            for _ in range(job.settings.replay_concurrency):
                tasks.create_task(work())
        await job.finish()
    except* JobLost:
        log.info("job_taken_away")
    except* Exception:
        # The job is taken up again when its lease has run out.
        log.exception("job_broke_off")
