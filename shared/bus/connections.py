"""Connections to Redis. An outage is always `Unavailable`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redis.asyncio import BlockingConnectionPool
from redis.exceptions import RedisError

from shared.errors import StartupError, Unavailable

REDIS_SECONDS = 2


def connection_pool(url: str | None, size: int) -> BlockingConnectionPool:
    """Use it within `using_redis` only. The driver's own timeouts are off, since each costs a task."""
    if url is None:
        raise StartupError("ANABRANCH_REDIS_URL is not set. Set it, or run `anabranch dev`.")
    try:
        return BlockingConnectionPool.from_url(url, max_connections=size, timeout=None)
    except ValueError as error:
        raise StartupError(f"ANABRANCH_REDIS_URL: {error}") from None


@asynccontextmanager
async def using_redis(seconds: float = REDIS_SECONDS) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (RedisError, OSError) as error:
        raise Unavailable("Redis") from error
