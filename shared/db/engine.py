"""The pool of connections to Postgres. Every use has a deadline, and an outage is always `Unavailable`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import asyncpg
import msgspec
from sqlalchemy import PoolProxiedConnection, event, exc
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.util import greenlet_spawn

from shared import metrics
from shared.db.connection import STATEMENTS_CACHED, Connection, to_json
from shared.errors import Refusal, StartupError, Unavailable
from shared.settings import Settings

_CONNECT_SECONDS = 3
_POOL_SECONDS = 5
_WORK_SECONDS = 10
# Lost connections, exhausted resources, shutdowns, a timed-out transaction, a primary turned replica.
_OUTAGE_STATES = ("08", "53", "57", "25P03", "25006")


class Database:
    def __init__(self, settings: Settings, *, pool_size: int | None = None) -> None:
        self._pool_size = pool_size or settings.database_pool_size
        session = {
            # A paused process keeps its row locks; they must go before its lease does.
            "idle_in_transaction_session_timeout": int(settings.lease_seconds * 750),
            # Plans are cached, and one that was made while a table was small would go on scanning it.
            "enable_seqscan": "off",
            "jit": "off",
            "timezone": "UTC",
        }
        self._engine = engine_for(
            settings.database_url,
            "; ".join(f"SET {name} = '{value}'" for name, value in session.items()),
            pool_size=self._pool_size,
            max_overflow=0,
            pool_timeout=_POOL_SECONDS,
            pool_use_lifo=True,
            pool_reset_on_return=None,
        )
        event.listen(self._engine.sync_engine, "checkout", _refuse_closed)
        # One idle connection stays out of the pool, whose checkouts would add a tenth to a first token.
        self._at_hand: PoolProxiedConnection | None = None
        self._waiting = 0
        metrics.POOL_SIZE.inc(self._pool_size)

    def transaction(self, *, seconds: float = _WORK_SECONDS) -> AbstractAsyncContextManager[Connection]:
        """Commits at the end of the block. Wait for nothing but the database inside it."""
        return self._use(seconds, atomic=True)

    def connection(self, *, seconds: float = _WORK_SECONDS) -> AbstractAsyncContextManager[Connection]:
        """For reads and single writes: each statement commits by itself, which saves two round trips."""
        return self._use(seconds, atomic=False)

    async def close(self) -> None:
        metrics.POOL_SIZE.dec(self._pool_size)
        if self._at_hand:
            self._at_hand.close()
        await self._engine.dispose()

    @asynccontextmanager
    async def _use(self, seconds: float, *, atomic: bool) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(seconds), self._checked_out() as driver:
                conn = Connection(driver)
                if atomic:
                    await driver.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                yield conn
                if atomic:
                    await driver.execute("COMMIT")
        except Exception as error:
            if _is_outage(error):
                raise Unavailable("Postgres") from error
            raise
        for action in conn.after_commit:
            action()

    @asynccontextmanager
    async def _checked_out(self) -> AsyncIterator[asyncpg.Connection]:
        """Only a connection that is known to be idle goes back into the pool."""
        pooled = await self._take()
        driver: asyncpg.Connection = pooled.driver_connection
        idle = False
        metrics.POOL_IN_USE.inc()
        try:
            yield driver
            idle = True
        except Exception as error:
            if driver.is_closed() and not isinstance(error, Refusal):
                raise ConnectionError from error
            if not _is_outage(error):
                if not driver.is_closed() and driver.is_in_transaction():
                    await driver.execute("ROLLBACK")
                idle = True
            raise
        finally:
            metrics.POOL_IN_USE.dec()
            if not idle:
                await greenlet_spawn(pooled.invalidate)
            elif self._at_hand or self._waiting:
                pooled.close()
            else:
                self._at_hand = pooled

    async def _take(self) -> PoolProxiedConnection:
        pooled, self._at_hand = self._at_hand, None
        if pooled:
            driver: asyncpg.Connection = pooled.driver_connection
            if not driver.is_closed():
                return pooled
            pooled.close()
        self._waiting += 1
        try:
            return await self._engine.raw_connection()
        finally:
            self._waiting -= 1


def engine_for(url: str | None, session_setup: str | None = None, **options: Any) -> AsyncEngine:
    if url is None:
        raise StartupError("ANABRANCH_DATABASE_URL is not set. Set it, or run `anabranch dev`.")

    # asyncpg reads the URL itself, since it knows libpq's parameters, such as sslmode. It has no channel
    # binding, which some hosts put in their URLs, and would pass that on as a setting.
    parts = urlsplit(url)
    query = "&".join(each for each in parts.query.split("&") if not each.startswith("channel_binding="))
    dsn = url.replace(f"?{parts.query}", f"?{query}")

    async def connect() -> Any:
        connection = await asyncpg.connect(
            dsn, timeout=_CONNECT_SECONDS, statement_cache_size=STATEMENTS_CACHED
        )
        if session_setup:
            await connection.execute(session_setup)
        return connection

    return create_async_engine(
        "postgresql+asyncpg://",
        async_creator=connect,
        json_serializer=to_json,
        json_deserializer=msgspec.json.decode,
        hide_parameters=True,
        **options,
    )


def _is_outage(error: BaseException | None) -> bool:
    """By the error or any of its causes, since SQLAlchemy wraps those of connecting."""
    if error is None or isinstance(error, Refusal):
        return False
    return (
        # asyncpg raises the last if the server's farewell came between two statements.
        isinstance(error, OSError | exc.TimeoutError | asyncpg.InternalClientError)
        or (getattr(error, "sqlstate", None) or "").startswith(_OUTAGE_STATES)
        or _is_outage(error.__cause__)
    )


def _refuse_closed(_connection: Any, record: Any, _proxy: Any) -> None:
    """Have the pool replace a connection that the server has closed. Unlike a ping, this costs nothing."""
    if record.driver_connection.is_closed():
        raise exc.DisconnectionError
