"""Whether the embedder works: for `/readyz`, for `GET /v1/index`, and for how long its lanes pause."""

import asyncio

import structlog
from sqlalchemy import text

from indexer.embedding.embedder import EmbedderError
from shared.db.engine import Database
from shared.errors import Unavailable

log = structlog.get_logger()

_LONGEST_PAUSE = 30

_IDLE = text("SELECT NOT EXISTS (SELECT FROM note_tasks WHERE kind = 'vector')")
_REPORT = text(
    "UPDATE note_collections SET error = :error WHERE kind = 'vector' AND error IS DISTINCT FROM :error"
)


class EmbedderHealth:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._pause = 0.0
        self._failed = False

    def check(self) -> None:
        if self._failed:
            raise Unavailable("The embedder")

    async def worked(self) -> None:
        self._pause = 0
        await self._report(None)

    async def back_off(self, error: EmbedderError) -> None:
        if not self._failed:
            log.warning("embedder_failed", cause=str(error))
        await self._report(str(error))
        pause, self._pause = self._pause, min(2 * self._pause + 0.25, _LONGEST_PAUSE)
        await asyncio.sleep(pause)

    async def forget_failure_if_idle(self) -> None:
        """With no task left, no later success would take the report back."""
        if self._failed:
            async with self._db.connection() as conn:
                idle = await conn.scalar(_IDLE)
            if idle:
                await self.worked()

    async def _report(self, error: str | None) -> None:
        self._failed = error is not None
        async with self._db.connection() as conn:
            await conn.execute(_REPORT, {"error": error})
