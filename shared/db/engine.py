"""Connections to Postgres. Every use has a deadline, and an outage is always `Unavailable`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import asyncpg
import msgspec
from sqlalchemy import Row, event, exc
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from shared import metrics
from shared.errors import Refusal, StartupError, Unavailable
from shared.settings import Settings

T = TypeVar("T")
AnyRow = Row[*tuple[Any, ...]]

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
        )
        self._autocommit = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        event.listen(self._engine.sync_engine, "checkout", _refuse_closed)
        metrics.POOL_SIZE.inc(self._pool_size)

    def transaction(self, *, seconds: float = _WORK_SECONDS) -> AbstractAsyncContextManager[AsyncConnection]:
        """Commits at the end of the block. Wait for nothing but the database inside it."""
        return _use(self._engine, seconds)

    def connection(self, *, seconds: float = _WORK_SECONDS) -> AbstractAsyncContextManager[AsyncConnection]:
        """For reads and single writes: each statement commits by itself, which saves two round trips."""
        return _use(self._autocommit, seconds)

    async def close(self) -> None:
        metrics.POOL_SIZE.dec(self._pool_size)
        await self._engine.dispose()


def engine_for(url: str | None, session_setup: str | None = None, **options: Any) -> AsyncEngine:
    if url is None:
        raise StartupError("ANABRANCH_DATABASE_URL is not set. Set it, or run `anabranch dev`.")

    # asyncpg reads the URL itself, since it knows libpq's parameters, such as sslmode. It has no channel
    # binding, which some hosts put in their URLs, and would pass that on as a setting.
    parts = urlsplit(url)
    query = "&".join(each for each in parts.query.split("&") if not each.startswith("channel_binding="))
    dsn = url.replace(f"?{parts.query}", f"?{query}")

    async def connect() -> Any:
        connection = await asyncpg.connect(dsn, timeout=_CONNECT_SECONDS)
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


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def to_json_or_null(value: object) -> str | None:
    return None if value is None else to_json(value)


def from_row(row: AnyRow, shape: type[T]) -> T:
    """A row as a dataclass, with its JSON columns as their declared types."""
    # SQLAlchemy's column names can be of a subclass of `str`, which msgspec refuses.
    return msgspec.convert(dict(zip(map(str, row._fields), row, strict=True)), shape)


def after_commit(conn: AsyncConnection, action: Callable[[], object]) -> None:
    conn.info["after_commit"].append(action)


@asynccontextmanager
async def _use(engine: AsyncEngine, seconds: float) -> AsyncIterator[AsyncConnection]:
    actions: list[Callable[[], object]] = []
    try:
        async with asyncio.timeout(seconds), engine.connect() as conn:
            with metrics.POOL_IN_USE.track_inprogress():
                conn.info["after_commit"] = actions
                yield conn
                await conn.commit()
    except Exception as error:
        if not isinstance(error, Refusal) and _is_outage(error):
            raise Unavailable("Postgres") from error
        raise
    for action in actions:
        action()


def _is_outage(error: BaseException | None) -> bool:
    """By the error or any of its causes, since SQLAlchemy wraps the driver's twice."""
    if error is None:
        return False
    return (
        # asyncpg raises the last if the server's farewell came between two statements.
        isinstance(error, OSError | exc.TimeoutError | asyncpg.InternalClientError)
        or getattr(error, "connection_invalidated", False)
        or (getattr(error, "sqlstate", None) or "").startswith(_OUTAGE_STATES)
        or _is_outage(error.__cause__)
    )


def _refuse_closed(_connection: Any, record: Any, _proxy: Any) -> None:
    """Have the pool replace a connection that the server has closed. Unlike a ping, this costs nothing."""
    if record.driver_connection.is_closed():
        raise exc.DisconnectionError
