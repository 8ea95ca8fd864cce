"""Wakes one process, through a Redis list, for work queued in Postgres. A lost wake-up only delays it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import structlog
from redis.asyncio import Redis

from shared.background import every
from shared.bus.connections import using_redis
from shared.bus.nodes import Arguments, Node
from shared.errors import Unavailable

log = structlog.get_logger()

Queue = Literal["turns", "notes"]

_MAX_WAKE_UPS = 10_000
_AT_ONCE = 8
_LISTEN_SECONDS = 1


async def wake_one(redis: Redis, queue: Queue, row_id: str = "", *, is_urgent: bool = False) -> None:
    """Wakes one listener for a committed row. If Redis is down it only logs, since services also poll."""
    try:
        async with using_redis(1):
            # The driver types its list commands as if they might not be awaitable.
            lists: Any = redis
            push = lists.lpush if is_urgent else lists.rpush
            if await push(_key(queue), row_id) > _MAX_WAKE_UPS:
                await lists.ltrim(_key(queue), -_MAX_WAKE_UPS // 2, -1)
    except Unavailable:
        log.warning("wake_call_lost", queue=queue, id=row_id)


async def drop_wake_ups(redis: Redis, queue: Queue) -> None:
    """Drops the queue's pending wake-ups. Poll Postgres afterwards, since one of them may have been new."""
    with suppress(Unavailable):
        async with using_redis(1):
            await redis.unlink(_key(queue))


async def listen(
    url: str | None, queue: Queue, on_wake_up: Callable[[str], object], room: Callable[[], int] = lambda: 1
) -> None:
    """Passes each wake-up's row id to `on_wake_up`, which must not wait, while `room` says that more fit.

    Redis gives a wake-up to the listener that has waited longest, so the work is spread among them.
    """
    # A connection of its own, since it is blocked most of the time.
    node, key = Node(url), _key(queue)

    async def exchange(commands: list[Arguments]) -> list[Any]:
        async with using_redis(_LISTEN_SECONDS + 2):
            replies = await node.exchange(commands)
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
        return replies

    async def take_wake_ups() -> None:
        while (count := min(room(), _AT_ONCE)) > 0:
            # Waits for one, and takes any backlog behind it in the same round trip.
            first, *rest = await exchange([("BLPOP", key, _LISTEN_SECONDS), *[("LPOP", key)] * (count - 1)])
            row_ids = [row_id for row_id in (first and first[1], *rest) if row_id is not None]
            while row_ids and room() > 0:
                on_wake_up(row_ids.pop(0).decode())
            if row_ids:
                await exchange([("LPUSH", key, *reversed(row_ids))])
            # The work that was woken starts before the next wait is set up.
            await asyncio.sleep(0)

    try:
        await every(0.1, take_wake_ups)
    finally:
        await node.close_idle()


def _key(queue: Queue) -> str:
    return f"anabranch:wake:{queue}"
