"""The pool of connections to Postgres. Every use has a deadline, and an outage is always `Unavailable`.

No session state is used, so a pooler such as PgBouncer in transaction mode works.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TypeVar

import asyncpg
import msgspec
import structlog
from sqlalchemy import ExceptionContext, bindparam, event, exc, func, select
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from shared import metrics
from shared.db import owner_check
from shared.db.url import connect
from shared.errors import ApiError, Full, SlowQuery, StartupError, Unavailable, is_closed_socket
from shared.fair_queue import FairQueue
from shared.settings import Settings
from shared.text import to_json

log = structlog.get_logger()

C = TypeVar("C")

_DRIVER_CONNECTIONS = 3
_POOL_SECONDS = 5
_WORK_SECONDS = 10
_BURST_SECONDS = 60
_DISK_FULL, _CANCELLED, _READ_ONLY = "53100", "57014", "25006"
# Lost connections, too many connections, shutdowns, a timed-out transaction, a primary turned replica.
_OUTAGE_STATES = ("08", "53300", "57P", "25P03", _READ_ONLY)


class Database:
    def __init__(self, settings: Settings, *, pool_size: int | None = None) -> None:
        self._pool_size = pool_size or settings.database_pool_size
        self._engine = engine_for(
            settings.database_url,
            isolation_level="AUTOCOMMIT",
            pool_size=self._pool_size,
            max_overflow=0,
            pool_timeout=_POOL_SECONDS,
            pool_use_lifo=True,
        )
        self._driver_pool = asyncpg.create_pool(
            min_size=0,
            max_size=_DRIVER_CONNECTIONS,
            max_inactive_connection_lifetime=0,
            connect=lambda *_, **__: connect(settings.database_url or ""),
            init=_decode_json,
            reset=_skip_reset,
        )
        # Postgres settings that are applied to each transaction.
        self.local_settings = {
            # A paused process keeps its row locks; they must go before its lease does.
            "idle_in_transaction_session_timeout": str(int(settings.lease_seconds * 750)),
            # Plans are cached, and one that was made while a table was small would go on scanning it.
            "enable_seqscan": "off",
            "jit": "off",
        }
        self._set_up_transaction = select(
            *(func.set_config(name, value, True) for name, value in self.local_settings.items()),
            func.set_config(owner_check.SETTING, bindparam("request"), True),
        )
        self._bursts = FairQueue(
            max(1, self._pool_size // 2), wait_seconds=_BURST_SECONDS, busy=lambda: Unavailable("Postgres")
        )
        event.listen(self._engine.sync_engine, "checkout", _discard_if_closed)
        event.listen(self._engine.sync_engine, "handle_error", _leave_a_former_primary)
        metrics.POOL_SIZE.inc(self._pool_size)

    @asynccontextmanager
    async def transaction(self, *, seconds: float = _WORK_SECONDS) -> AsyncIterator[AsyncConnection]:
        """Yields a connection in a transaction that commits after the block. Await only queries in it."""
        async with self.connection(seconds=seconds) as conn:
            await conn.execution_options(isolation_level="READ COMMITTED")
            async with conn.begin():
                await conn.execute(self._set_up_transaction, {"request": owner_check.setting_value()})
                yield conn

    @asynccontextmanager
    async def connection(self, *, seconds: float = _WORK_SECONDS) -> AsyncIterator[AsyncConnection]:
        """Yields a connection in autocommit mode, which takes three round trips fewer than a transaction."""
        actions: list[Callable[[], object]] = []
        async with self._with_deadline(self._engine.connect(), seconds) as conn:
            conn.info["after_commit"] = actions
            with metrics.POOL_IN_USE.track_inprogress():
                yield conn
        for action in actions:
            action()

    def burst_slot(self, user_id: str = "") -> AbstractAsyncContextManager[None]:
        """Queues database work that comes in bursts and should be delayed rather than fail, such as aborts.

        Such work takes at most half of the pool, so neither it nor other requests time out waiting for a
        connection. Users take turns, and work without a user counts as one more. Use one connection inside
        the block, and do not nest it.
        """
        return self._bursts.slot(user_id)

    async def call(self, statement: str, *arguments: Any) -> Any:
        """Runs one statement, such as the call of an SQL function, in one round trip. Returns its value."""
        async with self.driver_connection() as driver:
            while True:
                # Only on a server whose default isolation level is stricter than Postgres's own.
                with suppress(asyncpg.SerializationError):
                    return await driver.fetchval(statement, *arguments)

    @asynccontextmanager
    async def driver_connection(self) -> AsyncIterator[asyncpg.Connection]:
        """Yields a connection from asyncpg's own pool, whose checkout is much faster than SQLAlchemy's."""
        await self._driver_pool
        async with self._with_deadline(self._driver_pool.acquire(), _WORK_SECONDS) as driver:
            try:
                yield driver
            except BaseException as error:
                if _sql_state(error) == _READ_ONLY:
                    await self._driver_pool.expire_connections()
                # The pool would wait for a cancelled statement, with no deadline.
                try:
                    driver.terminate()
                except asyncpg.InterfaceError:
                    # It has been taken back already, since it was lost.
                    if isinstance(error, Exception):
                        raise ConnectionError from error
                raise

    @asynccontextmanager
    async def _with_deadline(
        self, opening: AbstractAsyncContextManager[C], seconds: float
    ) -> AsyncIterator[C]:
        """Opens a connection under a deadline, and converts outages and timeouts into API errors."""
        deadline, conn = asyncio.timeout(seconds), None
        try:
            async with deadline, opening as conn:
                yield conn
        except Exception as error:
            if api_error := owner_check.api_error_for(_sql_state(error)):
                raise api_error from error
            if _sql_state(error) == _DISK_FULL:
                raise Full("Postgres") from error
            if conn and (deadline.expired() or _sql_state(error) == _CANCELLED) and await self._answers():
                log.warning("query_too_slow", seconds=seconds)
                raise SlowQuery("Postgres") from error
            # Once there is a connection, an OSError may as well come from the block's own code.
            if deadline.expired() or _is_outage(error) or (conn is None and isinstance(error, OSError)):
                raise Unavailable("Postgres") from error
            raise

    async def close(self) -> None:
        metrics.POOL_SIZE.dec(self._pool_size)
        await self._engine.dispose()
        (await self._driver_pool).terminate()

    async def _answers(self) -> bool:
        """Returns whether Postgres answers on another connection, to tell a slow query from a hung server."""
        with suppress(OSError, exc.SQLAlchemyError, asyncpg.PostgresError):
            async with asyncio.timeout(1), self._engine.connect() as conn:
                return bool(await conn.scalar(select(1)))
        return False


def after_commit(conn: AsyncConnection, action: Callable[[], object]) -> None:
    """Runs the action once the connection's block has ended without an error."""
    conn.info["after_commit"].append(action)


async def fetch(conn: AsyncConnection, statement: str, *arguments: Any) -> list[asyncpg.Record]:
    """Runs SQL directly on asyncpg. SQLAlchemy cannot see a failure there, so one discards the connection."""
    driver: asyncpg.Connection = (await conn.get_raw_connection()).driver_connection
    try:
        return list(await driver.fetch(statement, *arguments))
    except BaseException as error:
        was_lost = driver.is_closed() and isinstance(error, Exception)
        await conn.invalidate()
        if was_lost:
            raise ConnectionError from error
        raise


def engine_for(url: str | None, **options: Any) -> AsyncEngine:
    if url is None:
        raise StartupError("ANABRANCH_DATABASE_URL is not set. Set it, or run `anabranch dev`.")
    return create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: connect(url),
        json_serializer=to_json,
        json_deserializer=msgspec.json.decode,
        hide_parameters=True,
        **options,
    )


async def _decode_json(connection: asyncpg.Connection) -> None:
    """Makes an asyncpg connection decode `jsonb` values, as SQLAlchemy's connections do."""
    await connection.set_type_codec("jsonb", encoder=str, decoder=msgspec.json.decode, schema="pg_catalog")


async def _skip_reset(_connection: asyncpg.Connection) -> None:
    """Replaces the pool's reset of a connection, saving a round trip. There is no session state to reset."""


def _is_outage(error: BaseException | None) -> bool:
    """Returns whether the error, or any of its causes, means that Postgres is unavailable."""
    if error is None or isinstance(error, ApiError):
        return False
    return (
        # asyncpg raises the last if the server's shutdown notice came between two statements.
        isinstance(error, ConnectionError | exc.TimeoutError | asyncpg.InternalClientError)
        or (isinstance(error, exc.DBAPIError) and error.connection_invalidated)
        or is_closed_socket(error)
        or _sql_state(error).startswith(_OUTAGE_STATES)
        or _is_outage(error.__cause__)
    )


def _sql_state(error: BaseException) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""


def _leave_a_former_primary(context: ExceptionContext) -> None:
    """Makes the pool reconnect after a read-only error, since a failover may leave connections open."""
    if _sql_state(context.original_exception) == _READ_ONLY:
        context.is_disconnect = True


def _discard_if_closed(_connection: Any, record: Any, _proxy: Any) -> None:
    """Makes the pool replace a connection that the server has closed, without the cost of a ping."""
    if record.driver_connection.is_closed():
        raise exc.DisconnectionError
