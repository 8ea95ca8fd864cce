"""Does a job's work in a process of its own, so that parsing and zipping never hold up a worker's streams."""

import asyncio
import os
import time
from threading import Thread

import structlog

from agent_worker.portability.exporting import export_everything
from agent_worker.portability.importing.importer import import_file
from agent_worker.portability.job import Job, JobClaim, JobLost
from shared.chats import Failure
from shared.db.engine import Database
from shared.errors import Invalid, TooLarge
from shared.service.logs import configure_logs
from shared.settings import Settings

log = structlog.get_logger()

# A transaction may idle for most of a lease. Here that is while the rows of a large chat are being made.
_LEASE_SECONDS = 60


async def _work(settings: Settings, claim: JobClaim) -> None:
    db = Database(settings.model_copy(update={"lease_seconds": _LEASE_SECONDS}), pool_size=2)
    job = Job(claim, db, settings)
    try:
        await (export_everything if claim.kind == "export" else import_file)(job)
    except (Invalid, TooLarge) as error:
        await job.fail(Failure(error.code, error.message, retryable=False, setting=error.setting))
    finally:
        await db.close()


def _die_with_the_worker(worker_pid: int) -> None:
    while os.getppid() == worker_pid:
        time.sleep(0.2)
    os._exit(1)


def run_job(settings: Settings, claim: JobClaim, worker_pid: int) -> None:
    """Runs an export or import. This is the entry point of the worker's child process."""
    Thread(target=_die_with_the_worker, args=[worker_pid], daemon=True).start()
    configure_logs(settings)
    try:
        asyncio.run(_work(settings, claim))
    except JobLost:
        log.info("job_taken_away", job_id=claim.id)
    except Exception:
        log.exception("job_broke_off", job_id=claim.id)
