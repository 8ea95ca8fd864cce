"""Aborts a turn, from any gateway."""

import asyncio
import time
from uuid import UUID

from sqlalchemy import select

from shared.backends import Backends
from shared.background import outlasting_outages
from shared.bus.signals import signal_abort, signal_end
from shared.db.tables import turns
from shared.turns.answer import end_by_force
from shared.turns.state import ABORT_SECONDS, ended_among, lock_live_turn, request_abort

_HANG_UP_SECONDS = 60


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


async def is_aborted(backends: Backends, turn_id: UUID) -> bool:
    """Tells whether the turn has ended as aborted, or is about to."""
    async with backends.db.connection() as conn:
        return bool(await conn.scalar(select(turns.c.abort_requested_at).where(turns.c.id == turn_id)))


async def _ends_in_time(backends: Backends, turn_id: UUID) -> bool:
    deadline, pause = time.monotonic() + ABORT_SECONDS, 0.01
    while time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)
        async with backends.db.connection() as conn:
            if await ended_among(conn, {turn_id}):
                return True
    return False
