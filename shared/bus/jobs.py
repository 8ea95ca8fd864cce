"""All use of arq. A job only says which row has work; it is a hint, and a sweep of the rows finds lost ones.

arq's own loop polls, rescans running jobs, and has every worker contend for each job over four round trips.
So a pub/sub bell wakes ours, a job is taken by popping it, and it ends as soon as its id is handed on.
Jobs are JSON, since a pickle would let whoever can write to Redis run code.
"""

import asyncio
from collections.abc import Callable
from typing import Any, Literal
from uuid import uuid4

import msgspec
import structlog
from arq import ArqRedis, Worker
from arq.constants import job_key_prefix
from arq.jobs import serialize_job
from arq.utils import timestamp_ms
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
_FUNCTION = "hand_on"


class Jobs:
    def __init__(self, pool: ConnectionPool, subscriber: Subscriber) -> None:
        self._arq = ArqRedis(pool)
        self._subscriber = subscriber

    async def enqueue(self, queue: Queue, row_id: str) -> None:
        """Call after the commit. Without Redis the work is only late, so this does not fail."""
        name, job_id, now = _name(queue), uuid4().hex, timestamp_ms()
        job = serialize_job(_FUNCTION, (row_id,), {}, None, now, serializer=_serialize)
        try:
            # One round trip: `enqueue_job` spends two more on a check for a duplicate id.
            async with using_redis(1), self._arq.pipeline(transaction=False) as pipe:
                pipe.set(job_key_prefix + job_id, job, ex=_JOB_SECONDS)
                pipe.zadd(name, {job_id: now})
                pipe.expire(name, _JOB_SECONDS)
                pipe.publish(name, row_id)
                await pipe.execute()
        except Unavailable:
            log.warning("job_left_to_the_sweep", queue=queue, id=row_id)

    async def consume(
        self,
        queue: Queue,
        hand_on: Callable[[str], object],
        *,
        room: Callable[[], int] = lambda: _BATCH,
        hold_back: Callable[[], float] = lambda: 0,
        idle: Callable[[], bool] = lambda: False,
    ) -> None:
        """Pass each job's id to `hand_on`, which must not wait. Runs until it is cancelled.

        Every consumer hears the bell. One that holds back for some seconds leaves the job to the others.
        One that is idle takes the id from the bell, two round trips sooner; the row decides between several.
        """
        taken_early = None

        def on_ring(row_id: str) -> None:
            nonlocal taken_early
            taken_early = row_id if idle() else None
            if taken_early:
                hand_on(row_id)

        async def run_job(ctx: dict[Any, Any], *args: Any, **_kwargs: Any) -> None:
            if args[0] != taken_early:
                hand_on(args[0])

        name, bell = _name(queue), _Bell(on_ring)

        worker = Worker(
            [func(run_job, name=_FUNCTION)],
            queue_name=name,
            redis_pool=self._arq,
            handle_signals=False,
            keep_result=0,
            job_serializer=_serialize,
            job_deserializer=msgspec.json.decode,
        )

        async def take_jobs() -> None:
            if seconds := hold_back():
                await asyncio.sleep(seconds)
            if (wanted := min(room(), _BATCH)) > 0:
                bell.clear()
                async with using_redis(5):
                    jobs = await self._arq.zpopmin(name, wanted)
                    await asyncio.gather(*(worker.run_job(job_id.decode(), int(due)) for job_id, due in jobs))
                if len(jobs) == wanted:
                    bell.set()

        self._subscriber.subscribe(name.encode(), bell)
        try:
            await every(1, take_jobs, bell)
        finally:
            self._subscriber.unsubscribe(name.encode(), bell)


class _Bell(asyncio.Event):
    def __init__(self, on_ring: Callable[[str], None]) -> None:
        super().__init__()
        self._on_ring = on_ring

    def on_subscribed(self) -> None:
        self.set()

    def on_message(self, data: bytes) -> None:
        self._on_ring(data.decode())
        self.set()


def _name(queue: Queue) -> str:
    return f"anabranch:jobs:{queue}"


def _serialize(job: dict[str, Any]) -> bytes:
    return msgspec.json.encode(job, enc_hook=repr)
