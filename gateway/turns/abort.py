"""Aborting a turn, from any gateway."""

import asyncio
import time
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.turns.store import ended_among
from shared.backends import Backends
from shared.background import outlasting_outages
from shared.bus.signals import signal_abort, signal_end
from shared.turns.end import end_by_force
from shared.turns.lock import IS_LIVE, lock_live_turn
from shared.turns.sweep import ABORT_SECONDS

_HANG_UP_SECONDS = 60

_REQUEST = text(f"""
    UPDATE turns SET abort_requested_at = coalesce(abort_requested_at, now()), keep = keep OR :keep
    WHERE id = :id AND {IS_LIVE}
    RETURNING status
""")


async def request_abort(conn: AsyncConnection, turn_id: UUID, *, keep: bool = False) -> str | None:
    """Once this is committed the turn will end as aborted. Gives its status, or None if it has ended."""
    status: str | None = await conn.scalar(_REQUEST, {"id": turn_id, "keep": keep})
    return status


async def abort_turn(backends: Backends, turn_id: UUID, *, keep: bool = False) -> None:
    """Returns once the turn has ended. Its worker gets the first chance, since it has the unfinished text."""
    async with backends.db.connection() as conn:
        status = await request_abort(conn, turn_id, keep=keep)
    if status is None:
        return
    if status == "running":
        await signal_abort(backends.redis, turn_id)
        if await _ends_in_time(backends, turn_id):
            return
    async with backends.db.transaction() as conn:
        if turn := await lock_live_turn(conn, turn_id):
            await end_by_force(conn, turn)
    await signal_end(backends.redis, turn_id)


async def abort_on_hang_up(backends: Backends, turn_id: UUID, *, keep: bool) -> None:
    """Nobody is left to repeat this request, so it is repeated here."""
    await outlasting_outages(lambda: abort_turn(backends, turn_id, keep=keep), _HANG_UP_SECONDS)


async def _ends_in_time(backends: Backends, turn_id: UUID) -> bool:
    deadline, pause = time.monotonic() + ABORT_SECONDS, 0.01
    while time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)
        async with backends.db.connection() as conn:
            if await ended_among(conn, {turn_id}):
                return True
    return False
