"""Delivers a new turn to the worker that it was assigned to, and requeues one that is left unstarted."""

from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.backends import Backends
from shared.bus.commands import command, execute, publishing
from shared.bus.wake import wake_one
from shared.db.tables import ledger, turns, workers
from shared.errors import Unavailable

# Redis disconnects a subscriber that has a few megabytes waiting.
_MAX_CLAIM_CHARACTERS = 512 * 1024
_PUBLISH_SECONDS = 1


@dataclass(slots=True)
class Assignment:
    worker_id: UUID
    # The JSON that `start_attempt_v1` has returned. Only the worker reads it.
    claim: str


def channel_of(worker_id: UUID) -> bytes:
    return f"anabranch:worker:{worker_id}".encode()


async def deliver(backends: Backends, turn_id: UUID, assignment: Assignment) -> None:
    """Sends the claim to its worker. If that fails, the worker's next renewal or the sweep finds the turn."""
    with suppress(Unavailable):
        if len(assignment.claim) > _MAX_CLAIM_CHARACTERS:
            await return_to_queue(backends, turn_id, assignment.worker_id)
            return
        send = command(publishing(backends.bus), channel_of(assignment.worker_id), assignment.claim)
        (receivers,) = await execute(backends.bus, send, seconds=_PUBLISH_SECONDS)
        # The worker has probably died. But it keeps this turn, since it may have got the claim all the same:
        # Redis does not count a subscriber on a replica.
        if not receivers:
            async with backends.db.connection(seconds=_PUBLISH_SECONDS) as conn:
                await stop_assigning(conn, assignment.worker_id)


async def stop_assigning(conn: AsyncConnection, worker_id: UUID) -> None:
    """Has no more turns assigned to this worker until it renews its lease."""
    await conn.execute(update(workers).where(workers.c.id == worker_id).values(takes_turns_until=func.now()))


async def return_to_queue(backends: Backends, turn_id: UUID, worker_id: UUID) -> None:
    """Requeues an assigned turn without counting an attempt. The worker must never start that attempt."""
    # A turn that has been claimed from the queue since then has a later `status_since`.
    is_assigned = (turns.c.id == turn_id) & (turns.c.worker_id == worker_id)
    is_assigned &= turns.c.status_since == turns.c.created_at
    queued = update(turns).where(is_assigned).values(status="queued", attempt=0, worker_id=None)
    unused_row = delete(ledger).where(ledger.c.turn_id.in_(select(queued.returning(turns.c.id).cte().c.id)))
    async with backends.db.connection() as conn:
        await conn.execute(unused_row)
    await wake_one(backends.redis, "turns", str(turn_id))
