"""Wakes one process for work that waits in Postgres. A call that is lost only makes the work late."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import structlog
from redis.asyncio import Redis

from shared.background import every
from shared.bus.connections import connection_pool, using_redis
from shared.errors import Unavailable

log = structlog.get_logger()

Queue = Literal["turns", "notes"]

_MOST_CALLS = 10_000
_AT_ONCE = 8
_LISTEN_SECONDS = 1


async def wake_one(redis: Redis, queue: Queue, row_id: str = "", *, is_urgent: bool = False) -> None:
    """Call after the commit. It does not fail without Redis, since the services also look at the rows."""
    try:
        async with using_redis(1):
            # The driver types its list commands as if they might not be awaitable.
            lists: Any = redis
            push = lists.lpush if is_urgent else lists.rpush
            if await push(_key(queue), row_id) > _MOST_CALLS:
                await lists.ltrim(_key(queue), -_MOST_CALLS // 2, -1)
    except Unavailable:
        log.warning("wake_call_lost", queue=queue, id=row_id)


async def forget_calls(redis: Redis, queue: Queue) -> None:
    """Drops the calls that nobody has taken. Look at the rows afterwards, since a call may have been new."""
    with suppress(Unavailable):
        async with using_redis(1):
            await redis.unlink(_key(queue))


async def listen(
    url: str | None, queue: Queue, on_call: Callable[[str], object], room: Callable[[], int] = lambda: 1
) -> None:
    """Passes each call's row id to `on_call`, which must not wait, for as long as there is room for more.

    Redis gives a call to the listener that has waited longest, so the work goes round.
    """
    # A connection of its own, since it is blocked most of the time.
    redis: Any = Redis.from_pool(connection_pool(url, 1))
    key = _key(queue)

    async def take_calls() -> None:
        while room() > 0:
            async with using_redis(_LISTEN_SECONDS + 2):
                if not (first := await redis.blpop([key], _LISTEN_SECONDS)):
                    continue
                if room() <= 0:
                    await redis.lpush(key, first[1])
                    return
                on_call(first[1].decode())
                # The work that was woken goes first. Then a backlog is taken in one round trip.
                await asyncio.sleep(0.005)
                backlog = redis.pipeline(transaction=False)
                for _ in range(min(room(), _AT_ONCE)):
                    backlog.lpop(key)
                for row_id in filter(None, await backlog.execute()):
                    on_call(row_id.decode())

    async with redis:
        await every(0.1, take_calls)


def _key(queue: Queue) -> str:
    return f"anabranch:wake:{queue}"
