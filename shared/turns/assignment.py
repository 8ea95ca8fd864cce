"""Delivers a new turn to the worker that was assigned to it on acceptance, or else requeues it."""

from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import delete, select, update

from shared.backends import Backends
from shared.bus.commands import command, execute, publishing
from shared.bus.wake import wake_one
from shared.db.tables import ledger, turns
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
    """Sends the claim to its worker. If that fails, the worker finds the turn as it renews its lease."""
    with suppress(Unavailable):
        receivers = 0
        if len(assignment.claim) <= _MAX_CLAIM_CHARACTERS:
            send = command(publishing(backends.bus), channel_of(assignment.worker_id), assignment.claim)
            (receivers,) = await execute(backends.bus, send, seconds=_PUBLISH_SECONDS)
        if not receivers:
            await return_to_queue(backends, turn_id, assignment.worker_id)


async def return_to_queue(backends: Backends, turn_id: UUID, worker_id: UUID) -> None:
    """Requeues an assigned turn without counting an attempt. The worker must never start that attempt."""
    is_assigned = (turns.c.id == turn_id) & (turns.c.worker_id == worker_id) & (turns.c.attempt == 1)
    queued = update(turns).where(is_assigned).values(status="queued", attempt=0, worker_id=None)
    unused_row = delete(ledger).where(ledger.c.turn_id.in_(select(queued.returning(turns.c.id).cte().c.id)))
    async with backends.db.connection() as conn:
        await conn.execute(unused_row)
    await wake_one(backends.redis, "turns", str(turn_id))
