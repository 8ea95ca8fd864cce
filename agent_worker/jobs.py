"""The background jobs, which arq runs. A turn is no job: its row is the queue."""

from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from arq import ArqRedis, Worker, cron

from agent_worker.purge import purge_bin
from shared.attachments import remove_expired
from shared.backends import Backends
from shared.background import cancel_all, every
from shared.bus.connections import connection_pool, using_redis

# Not pickle, which would let whoever can write to Redis run code.
_serialize = partial(msgspec.json.encode, enc_hook=repr)


async def purge(ctx: dict[Any, Any], *_args: Any, **_kwargs: Any) -> None:
    await purge_bin(ctx["backends"].db, ctx["backends"].settings.bin_days)
    await remove_expired(ctx["backends"].db)


async def run_jobs(backends: Backends) -> None:
    """Runs arq's worker, and starts it again whenever a lost Redis has ended it."""

    async def work() -> None:
        async with aclosing(connection_pool(backends.settings.redis_url, 4)) as pool:
            worker = Worker(
                cron_jobs=[cron(purge, minute=0, run_at_startup=True)],
                redis_pool=ArqRedis(pool, _serialize, msgspec.json.decode),
                queue_name="anabranch:jobs",
                ctx={"backends": backends},
                handle_signals=False,
                poll_delay=1,
                keep_result=0,
                job_serializer=_serialize,
                job_deserializer=msgspec.json.decode,
            )
            try:
                async with using_redis(None):
                    await worker.async_run()
            finally:
                await cancel_all(*worker.tasks.values())

    await every(1, work)
