"""All use of arq. A job only says which row has work; it is a hint, and a sweep of the rows finds lost ones.

arq's own loop polls, rescans running jobs and pickles. So a pub/sub bell wakes ours, a job ends as soon as
its id is handed on, and jobs are JSON.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import msgspec
import structlog
from arq import ArqRedis, Worker
from arq.worker import func
from redis.asyncio import ConnectionPool

from shared.background import every
from shared.bus.connections import using_redis
from shared.bus.subscriber import Subscriber
from shared.errors import Unavailable

log = structlog.get_logger()

Queue = Literal["turns", "notes"]

_BATCH = 32
_JOB_SECONDS = 60
# arq compares a job's due time with the worker's clock, which may be behind the sender's.
_CLOCK_SKEW = timedelta(hours=1)


class Jobs:
    def __init__(self, pool: ConnectionPool, subscriber: Subscriber) -> None:
        self._arq = ArqRedis(pool, job_serializer=_serialize, job_deserializer=msgspec.json.decode)
        self._subscriber = subscriber

    async def enqueue(self, queue: Queue, row_id: str) -> None:
        """Call after the commit. Without Redis the work is only late, so this does not fail."""
        name = _name(queue)
        try:
            async with using_redis(1):
                await self._arq.enqueue_job(
                    "hand_on",
                    row_id,
                    _queue_name=name,
                    _defer_until=datetime.now(UTC) - _CLOCK_SKEW,
                    _expires=_JOB_SECONDS,
                )
                await self._arq.publish(name, b"")
        except Unavailable:
            log.warning("job_left_to_the_sweep", queue=queue, id=row_id)

    async def consume(
        self,
        queue: Queue,
        hand_on: Callable[[str], object],
        *,
        room: Callable[[], int] = lambda: _BATCH,
        hold_back: Callable[[], float] = lambda: 0,
    ) -> None:
        """Pass each job's id to `hand_on`, which must not wait. Runs until it is cancelled.

        Every consumer hears the bell. One that holds back for some seconds leaves the job to the others.
        """
        name = _name(queue)
        bell = _Bell()

        async def run_job(_context: dict[Any, Any], row_id: str) -> None:
            hand_on(row_id)

        async def take_jobs() -> None:
            if seconds := hold_back():
                await asyncio.sleep(seconds)
            if (wanted := min(room(), _BATCH)) > 0 and await self._run(name, run_job, wanted) == wanted:
                bell.set()

        self._subscriber.subscribe(name.encode(), bell)
        try:
            await every(1, take_jobs, bell)
        finally:
            self._subscriber.unsubscribe(name.encode(), bell)

    async def _run(self, name: str, run_job: Any, wanted: int) -> int:
        async with using_redis(5):
            job_ids = await self._arq.zrange(name, 0, _BATCH - 1)
            if not job_ids:
                return 0
            # A new one for each batch, because a Redis error leaves arq's count of free slots wrong.
            worker = Worker(
                [func(run_job, name="hand_on")],
                queue_name=name,
                redis_pool=self._arq,
                handle_signals=False,
                job_timeout=1,
                keep_result=0,
                max_jobs=wanted,
                job_serializer=_serialize,
                job_deserializer=msgspec.json.decode,
            )
            try:
                await worker.start_jobs(job_ids[:wanted])
            finally:
                await asyncio.gather(*worker.tasks.values())
            return len(job_ids[:wanted]) if worker.tasks else 0


class _Bell(asyncio.Event):
    def on_subscribed(self) -> None:
        self.set()

    def on_message(self, data: bytes) -> None:
        self.set()


def _name(queue: Queue) -> str:
    return f"anabranch:jobs:{queue}"


def _serialize(job: dict[str, Any]) -> bytes:
    return msgspec.json.encode(job, enc_hook=repr)
