"""Runs an arq worker within this process's event loop."""

from contextlib import aclosing
from typing import Any

import msgspec
from arq import Worker

from shared.background import cancel_all, every
from shared.bus.connections import connection_pool, using_redis
from shared.jobs import arq_redis, serialize


async def run_arq_worker(redis_url: str | None, **options: Any) -> None:
    """Runs a `Worker` with these options, and starts it again whenever a lost Redis has ended it."""

    async def work() -> None:
        async with aclosing(connection_pool(redis_url, 4)) as pool:
            worker = Worker(
                redis_pool=arq_redis(pool),
                handle_signals=False,
                keep_result=0,
                job_serializer=serialize,
                job_deserializer=msgspec.json.decode,
                **options,
            )
            try:
                async with using_redis(None):
                    await worker.async_run()
            finally:
                await cancel_all(*worker.tasks.values())

    await every(1, work)
