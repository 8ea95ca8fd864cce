"""Reads images from Postgres for model requests, sharing the worker fairly between tenants."""

import asyncio
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from uuid import UUID

from sqlalchemy import LargeBinary, bindparam, func, select

from agent_worker.providers.model import ModelError
from shared.background import retry_while_unavailable
from shared.db.attachment_tables import attachments
from shared.db.engine import Database
from shared.fair_queue import FairQueue

# Without a pause after each piece, one tenant's images would keep the worker and Postgres busy.
_PAUSE_SECONDS = 0.004

_READ_PIECE = select(
    func.substr(attachments.c.for_model, bindparam("first"), bindparam("length"), type_=LargeBinary)
).where(attachments.c.id == bindparam("id"))


@dataclass(frozen=True, slots=True)
class ImageQueues:
    """Limits how many images a worker reads and sends at once. The turn's time limit bounds each wait."""

    # Requests whose images are being sent. Each holds about one piece in memory.
    sending: FairQueue = field(default_factory=lambda: FairQueue(32, per_tenant=4))
    # Queries for pieces, which leave most of the connection pool to other work.
    reading: FairQueue = field(default_factory=lambda: FairQueue(3, per_tenant=1))


@dataclass(frozen=True, slots=True)
class UserImages:
    """Reads the bytes of one user's images from Postgres while a model request is being sent."""

    queues: ImageQueues
    db: Database
    user_id: str
    outage_seconds: float

    def sending(self) -> AbstractAsyncContextManager[None]:
        return self.queues.sending.slot(self.user_id)

    async def read(self, image_id: UUID, start: int, length: int) -> bytes:
        async def once() -> bytes | None:
            async with self.db.connection() as conn:
                return await conn.scalar(_READ_PIECE, {"id": image_id, "first": start + 1, "length": length})

        async with self.queues.reading.slot(self.user_id):
            piece = await retry_while_unavailable(once, self.outage_seconds)
            await asyncio.sleep(_PAUSE_SECONDS)
        if piece is None:
            raise ModelError("attachment_gone", "An image was erased while it was sent.", retryable=False)
        return piece
