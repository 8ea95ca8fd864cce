"""Connection pools for Redis, and the translation of its outages to `Unavailable`."""

import asyncio
import ipaddress
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from shared.errors import Full, StartupError, Unavailable, is_closed_socket

REDIS_SECONDS = 2

# Redis has no codes for these. Any other refusal is about the server's state, such as a host's quota.
_OUR_MISTAKES = ("WRONGTYPE", "wrong number of arguments", "syntax error", "Error compiling script")


def connection_pool(url: str | None, size: int, cluster_host: str | None = None) -> BlockingConnectionPool:
    """Make a pool for use within `using_redis`. The driver's timeouts are off, since each costs a task.

    For a node that a cluster has announced, `cluster_host` is the host that the operator configured.
    """
    if url is None:
        raise StartupError("ANABRANCH_REDIS_URL is not set. Set it, or run `anabranch dev`.")
    # After a failover the old primary keeps its connections and refuses writes. A retry connects anew.
    options: dict[str, Any] = {"retry_on_error": [exceptions.ReadOnlyError], "retry": Retry(NoBackoff(), 1)}
    if url.startswith("rediss:") and "ssl_cert_reqs=none" not in url:
        options["ssl_check_hostname"] = True
    try:
        pool = BlockingConnectionPool.from_url(url, max_connections=size, timeout=None, **options)
    except ValueError as error:
        raise StartupError(f"ANABRANCH_REDIS_URL or ANABRANCH_EVENTS_URL: {error}") from None
    if cluster_host and url.startswith("rediss:") and _is_address(pool.connection_kwargs["host"]):
        # `from_url` takes no class for a `rediss:` URL.
        pool.connection_class = _ShardConnection
        pool.connection_kwargs["cluster_host"] = cluster_host
    return pool


class _ShardConnection(SSLConnection):
    """A TLS connection to a cluster's node that was announced by its IP address.

    Its certificate may be for the cluster's configured host, as at Azure, or for that address. The driver
    has no option for the name to check, so this overrides the two methods with which it opens a socket.
    """

    def __init__(self, *, cluster_host: str, **options: Any) -> None:
        super().__init__(**options)
        self._names = [cluster_host, self.host]

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._names[0]}

    async def _connect(self) -> None:
        try:
            await super()._connect()  # type: ignore[no-untyped-call]
        except ssl.SSLCertVerificationError:
            self._names.reverse()
            await super()._connect()  # type: ignore[no-untyped-call]


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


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
