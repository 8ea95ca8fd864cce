"""Runs exports, imports, replays, retention and the hourly purge through arq. Turns queue in Postgres."""

from functools import partial
from typing import Any

from arq import cron, func

from agent_worker.arq_worker import run_arq_worker
from agent_worker.portability.runner import JobRunner
from agent_worker.purge import purge_bin
from agent_worker.replay.job import run_replay
from agent_worker.retention import Place, erase_idle_chats
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.lease import forget_old_workers
from agent_worker.webhooks.queue import forget_old_events
from shared.attachments import remove_expired
from shared.background import every, in_background
from shared.db.owner_check import forget_old_removals
from shared.jobs import QUEUE
from shared.ledger import close_abandoned_calls
from shared.limits.spending import forget_old_starts

# Retention runs as a chain of jobs of this length, each well within arq's time limit for a job.
_RETENTION_SECONDS = 30


async def purge(ctx: dict[Any, Any], *_args: Any, **_kwargs: Any) -> None:
    await purge_bin(ctx["backends"].db, ctx["backends"].settings.bin_days)
    await remove_expired(ctx["backends"].db)
    await forget_old_starts(ctx["backends"].db)
    await forget_old_events(ctx["backends"].db, ctx["backends"].settings.webhook_keep_days)
    async with ctx["backends"].db.connection(seconds=120) as conn:
        await close_abandoned_calls(conn)
        await forget_old_removals(conn)
        await forget_old_workers(conn)
    await ctx["runner"].remove_expired()


async def apply_retention(ctx: dict[Any, Any], *start: Any, **_kwargs: Any) -> None:
    """Erases idle chats for a while, and queues a job that goes on from where this one stopped."""
    if place := await erase_idle_chats(ctx["backends"], _RETENTION_SECONDS, Place(*start)):
        await ctx["redis"].enqueue_job("apply_retention", *place)


async def run_job(ctx: dict[Any, Any], *_args: Any, **_kwargs: Any) -> None:
    """Runs the next job that is due in Postgres, so a lost or repeated wake-up is harmless."""
    await ctx["runner"].run_next()


async def run_jobs(context: WorkerContext) -> None:
    backends = context.backends
    settings, runner = backends.settings, JobRunner(backends, partial(run_replay, context))

    async with in_background(every(settings.background_lease_seconds / 2, runner.announce_if_due)):
        await run_arq_worker(
            settings.redis_url,
            # The runner ends a job that is too slow, and says so in its row.
            functions=[func(run_job, timeout=settings.job_seconds + 600), apply_retention],
            max_jobs=settings.worker_jobs + 4,
            cron_jobs=[cron(job, minute=0, run_at_startup=True) for job in (purge, apply_retention)],
            queue_name=QUEUE,
            ctx={"backends": backends, "runner": runner},
            poll_delay=1,
        )
