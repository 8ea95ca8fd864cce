"""Runs exports, imports, replays, retention and the hourly purge through arq. Turns queue in Postgres."""

from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from arq import Worker, cron, func

from agent_worker.portability.runner import JobRunner
from agent_worker.purge import purge_bin
from agent_worker.replay.job import run_replay
from agent_worker.retention import erase_idle_chats
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.lease import forget_old_workers
from shared.attachments import remove_expired
from shared.background import cancel_all, every, in_background
from shared.bus.connections import connection_pool, using_redis
from shared.db.owner_check import forget_old_removals
from shared.jobs import QUEUE, arq_redis, serialize
from shared.ledger import close_abandoned_calls
from shared.limits.spending import forget_old_starts

# Retention runs as a chain of jobs of this length, each well within arq's time limit for a job.
_RETENTION_SECONDS = 30


async def purge(ctx: dict[Any, Any], *_args: Any, **_kwargs: Any) -> None:
    await purge_bin(ctx["backends"].db, ctx["backends"].settings.bin_days)
    await remove_expired(ctx["backends"].db)
    await forget_old_starts(ctx["backends"].db)
    async with ctx["backends"].db.connection(seconds=120) as conn:
        await close_abandoned_calls(conn)
        await forget_old_removals(conn)
        await forget_old_workers(conn)
    await ctx["runner"].remove_expired()


async def apply_retention(ctx: dict[Any, Any], *_args: Any, **_kwargs: Any) -> None:
    if await erase_idle_chats(ctx["backends"], _RETENTION_SECONDS):
        await ctx["redis"].enqueue_job("apply_retention")


async def run_job(ctx: dict[Any, Any], *_args: Any, **_kwargs: Any) -> None:
    """Runs the next job that is due in Postgres, so a lost or repeated wake-up is harmless."""
    await ctx["runner"].run_next()


async def run_jobs(context: WorkerContext) -> None:
    """Runs arq's worker, and starts it again whenever a lost Redis has ended it."""
    backends = context.backends
    settings, runner = backends.settings, JobRunner(backends, partial(run_replay, context))

    async def work() -> None:
        async with aclosing(connection_pool(settings.redis_url, 4)) as pool:
            worker = Worker(
                # The runner ends a job that is too slow, and says so in its row.
                functions=[func(run_job, timeout=settings.job_seconds + 600), apply_retention],
                max_jobs=settings.worker_jobs + 4,
                cron_jobs=[cron(job, minute=0, run_at_startup=True) for job in (purge, apply_retention)],
                redis_pool=arq_redis(pool),
                queue_name=QUEUE,
                ctx={"backends": backends, "runner": runner},
                handle_signals=False,
                poll_delay=1,
                keep_result=0,
                job_serializer=serialize,
                job_deserializer=msgspec.json.decode,
            )
            try:
                async with using_redis(None):
                    await worker.async_run()
            finally:
                await cancel_all(*worker.tasks.values())

    async with in_background(every(settings.background_lease_seconds / 2, runner.announce_if_due)):
        await every(1, work)
