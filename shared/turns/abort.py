"""Aborts a turn, from any gateway."""

import asyncio
import time
from uuid import UUID

from sqlalchemy import select

from shared.backends import Backends
from shared.background import retry_while_unavailable
from shared.bus.signals import signal_abort, signal_end
from shared.bus.wake import wake_one
from shared.db.tables import turns
from shared.turns.ending import end_by_force
from shared.turns.state import (
    ABORT_SECONDS,
    IS_LIVE,
    live_among,
    live_children,
    lock_live_turn,
    request_abort,
)

_HANG_UP_SECONDS = 60


async def abort_turn(backends: Backends, turn_id: UUID, *, keep: bool = False) -> None:
    """Aborts a turn with its sub-agents, and waits for its end. A worker may first save its partial text."""
    async with backends.db.burst_slot(), backends.db.connection() as conn:
        status = await request_abort(conn, turn_id, keep=keep)
    if status is None:
        return
    if status == "running":
        await signal_abort(backends.bus, turn_id)
        if await _ends_in_time(backends, turn_id):
            return
    else:
        async with backends.db.burst_slot(), backends.db.connection() as conn:
            children = await live_children(conn, turn_id)
        await asyncio.gather(*(abort_turn(backends, child) for child in children))
    async with backends.db.burst_slot(), backends.db.transaction() as conn:
        turn = await lock_live_turn(conn, turn_id)
        successor = await end_by_force(conn, turn) if turn else None
    await announce_end(backends, turn_id, successor)


async def abort_chat(backends: Backends, chat_id: int, *, keep: bool = False) -> None:
    """Aborts all of a chat's unfinished turns, newest first, so that none that is held gets to start."""
    live = select(turns.c.id).where(turns.c.chat_id == chat_id, IS_LIVE).order_by(turns.c.created_at.desc())
    async with backends.db.connection() as conn:
        turn_ids = (await conn.scalars(live)).all()
    for turn_id in turn_ids:
        await abort_turn(backends, turn_id, keep=keep)


async def announce_end(backends: Backends, turn_id: UUID, successor: UUID | None) -> None:
    """Notifies clients that a turn was ended without its worker, and wakes a worker for the next turn."""
    await signal_end(backends.bus, turn_id)
    if successor:
        await wake_one(backends.redis, "turns", str(successor))


async def abort_on_hang_up(backends: Backends, turn_id: UUID, *, keep: bool) -> None:
    """Aborts a turn whose client has disconnected. Retries during an outage, since the client cannot."""
    await retry_while_unavailable(lambda: abort_turn(backends, turn_id, keep=keep), _HANG_UP_SECONDS)


async def is_aborted(backends: Backends, turn_id: UUID) -> bool:
    """Returns whether the turn has ended as aborted, or is about to."""
    async with backends.db.connection() as conn:
        return bool(await conn.scalar(select(turns.c.abort_requested_at).where(turns.c.id == turn_id)))


async def _ends_in_time(backends: Backends, turn_id: UUID) -> bool:
    deadline, pause = time.monotonic() + ABORT_SECONDS, 0.01
    while time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)
        async with backends.db.burst_slot(), backends.db.connection() as conn:
            if not await live_among(conn, {turn_id}):
                return True
    return False
