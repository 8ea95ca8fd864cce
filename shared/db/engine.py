"""The pool of connections to Postgres. Every use has a deadline, and an outage is always `Unavailable`.

Nothing is left on a session, so a pooler in transaction mode may stand in between.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import asyncpg
import msgspec
from sqlalchemy import event, exc, func, select
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from shared import metrics
from shared.db.rows import to_json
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
        self._engine = engine_for(
            settings.database_url,
            isolation_level="AUTOCOMMIT",
            pool_size=self._pool_size,
            max_overflow=0,
            pool_timeout=_POOL_SECONDS,
            pool_use_lifo=True,
        )
        local_settings = {
            # A paused process keeps its row locks; they must go before its lease does.
            "idle_in_transaction_session_timeout": str(int(settings.lease_seconds * 750)),
            # Plans are cached, and one that was made while a table was small would go on scanning it.
            "enable_seqscan": "off",
            "jit": "off",
        }
        self._set_up_transaction = select(
            *(func.set_config(name, value, True) for name, value in local_settings.items())
        )
        event.listen(self._engine.sync_engine, "checkout", _refuse_closed)
        metrics.POOL_SIZE.inc(self._pool_size)

    @asynccontextmanager
    async def transaction(self, *, seconds: float = _WORK_SECONDS) -> AsyncIterator[AsyncConnection]:
        """Commits at the end of the block. Wait for nothing but the database inside it."""
        async with self.connection(seconds=seconds) as conn:
            await conn.execution_options(isolation_level="READ COMMITTED")
            async with conn.begin():
                await conn.execute(self._set_up_transaction)
                yield conn

    @asynccontextmanager
    async def connection(self, *, seconds: float = _WORK_SECONDS) -> AsyncIterator[AsyncConnection]:
        """Each statement commits by itself, which saves a read or a single write three round trips."""
        actions: list[Callable[[], object]] = []
        try:
            async with asyncio.timeout(seconds), self._engine.connect() as conn:
                conn.info["after_commit"] = actions
                with metrics.POOL_IN_USE.track_inprogress():
                    yield conn
        except Exception as error:
            if _is_outage(error):
                raise Unavailable("Postgres") from error
            raise
        for action in actions:
            action()

    async def close(self) -> None:
        metrics.POOL_SIZE.dec(self._pool_size)
        await self._engine.dispose()


def after_commit(conn: AsyncConnection, action: Callable[[], object]) -> None:
    """Runs the action once the connection's block has ended without an error."""
    conn.info["after_commit"].append(action)


def engine_for(url: str | None, **options: Any) -> AsyncEngine:
    if url is None:
        raise StartupError("ANABRANCH_DATABASE_URL is not set. Set it, or run `anabranch dev`.")

    # asyncpg reads the URL itself, since it knows libpq's parameters, such as sslmode. It has no channel
    # binding, which some hosts put in their URLs, and would pass that on as a setting.
    parts = urlsplit(url)
    query = "&".join(each for each in parts.query.split("&") if not each.startswith("channel_binding="))
    dsn = url.replace(f"?{parts.query}", f"?{query}")

    return create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: asyncpg.connect(dsn, timeout=_CONNECT_SECONDS),
        json_serializer=to_json,
        json_deserializer=msgspec.json.decode,
        hide_parameters=True,
        **options,
    )


def _is_outage(error: BaseException | None) -> bool:
    """Judges by the error and by its causes, since SQLAlchemy wraps the driver's."""
    if error is None or isinstance(error, Refusal):
        return False
    return (
        # asyncpg raises the last if the server's farewell came between two statements.
        isinstance(error, OSError | exc.TimeoutError | asyncpg.InternalClientError)
        or (isinstance(error, exc.DBAPIError) and error.connection_invalidated)
        or (getattr(error, "sqlstate", None) or "").startswith(_OUTAGE_STATES)
        or _is_outage(error.__cause__)
    )


def _refuse_closed(_connection: Any, record: Any, _proxy: Any) -> None:
    """Has the pool replace a connection that the server has closed. Unlike a ping, this costs nothing."""
    if record.driver_connection.is_closed():
        raise exc.DisconnectionError
