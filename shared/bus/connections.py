"""Connections to Redis. An outage is always `Unavailable`, and a mistake of ours never is."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis import exceptions
from redis.asyncio import BlockingConnectionPool
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from shared.errors import Full, StartupError, Unavailable, is_closed_socket

REDIS_SECONDS = 2

# Redis has no codes for these. Any other refusal is about the server's state, such as a host's quota.
_OUR_MISTAKES = ("WRONGTYPE", "wrong number of arguments", "syntax error", "Error compiling script")


def connection_pool(url: str | None, size: int) -> BlockingConnectionPool:
    """Make a pool for use within `using_redis`. The driver's timeouts are off, since each costs a task."""
    if url is None:
        raise StartupError("ANABRANCH_REDIS_URL is not set. Set it, or run `anabranch dev`.")
    # After a failover the old primary keeps its connections and refuses writes. A retry connects anew.
    options: dict[str, Any] = {"retry_on_error": [exceptions.ReadOnlyError], "retry": Retry(NoBackoff(), 1)}
    if url.startswith("rediss:") and "ssl_cert_reqs=none" not in url:
        options["ssl_check_hostname"] = True
    try:
        return BlockingConnectionPool.from_url(url, max_connections=size, timeout=None, **options)
    except ValueError as error:
        raise StartupError(f"ANABRANCH_REDIS_URL or ANABRANCH_EVENTS_URL: {error}") from None


@asynccontextmanager
async def using_redis(seconds: float | None = REDIS_SECONDS) -> AsyncIterator[None]:
    """Give the block a deadline, and turn Redis's outages into `Unavailable`."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except exceptions.OutOfMemoryError as error:
        raise Full("Redis") from error
    except (exceptions.RedisError, ConnectionError, TimeoutError) as error:
        if isinstance(error, exceptions.DataError) or any(words in str(error) for words in _OUR_MISTAKES):
            raise
        raise Unavailable("Redis") from error
    except RuntimeError as error:
        if not is_closed_socket(error):
            raise
        raise Unavailable("Redis") from error
