"""Runs the queries whose cost grows with a user's history, so that they cannot crowd out other users."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import Database
from shared.errors import OverLimit, TooSlow
from shared.fair_queue import FairQueue
from shared.settings import Settings

_QUERY_SECONDS = 60
_SET_UP = select(
    func.set_config("max_parallel_workers_per_gather", "0", True),
    # From a statement's sixth run Postgres may keep one plan for all values. It suits the average account,
    # and cannot use a partial index whose condition is a parameter.
    func.set_config("plan_cache_mode", "force_custom_plan", True),
)


class FairShare:
    """Limits costly queries in a gateway to one for each user, and to half of the connection pool in all."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self._db = db
        slots = max(1, settings.database_pool_size // 2)
        self._queue = FairQueue(slots, per_user=1, wait_seconds=settings.search_wait_seconds, busy=_busy)

    @asynccontextmanager
    async def connection(self, request: Request, user_id: str) -> AsyncIterator[AsyncConnection]:
        """Waits for a slot and opens a transaction. The query is cancelled if the client disconnects."""
        async with (
            _while_connected(request),
            self._queue.slot(user_id),
            self._db.transaction(seconds=_QUERY_SECONDS) as conn,
        ):
            await conn.execute(_SET_UP)
            yield conn


def _busy() -> OverLimit:
    message = "Earlier searches or reports are still running. Try again in a few seconds."
    return OverLimit("search_limit", message, retry_after=5, setting="ANABRANCH_SEARCH_WAIT_SECONDS")


@asynccontextmanager
async def _while_connected(request: Request) -> AsyncIterator[None]:
    async def expire_at_disconnect(deadline: asyncio.Timeout) -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(expire_at_disconnect(deadline))
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        raise TooSlow("client_gone", "The connection was closed before the answer was ready.") from None
