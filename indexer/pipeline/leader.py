"""What only one indexer does: it mends and audits the collections, and reports the backlog."""

import asyncio
import time
from collections.abc import Callable

import structlog
from prometheus_client import Gauge
from sqlalchemy import text

from indexer.catalog import Catalog
from indexer.pipeline.audit import audit
from indexer.store.interface import VectorStore
from shared.db.engine import Database

log = structlog.get_logger()

PENDING = Gauge(
    "anabranch_index_pending", "Notes that wait for the index. One indexer reports them; the others report 0."
)

_TIDY_SECONDS = 3600

_LEAD = text("""
    INSERT INTO index_leader AS old VALUES (true, :holder, now() + make_interval(secs => :seconds))
    ON CONFLICT (id) DO UPDATE SET holder = :holder, lease_until = excluded.lease_until
    WHERE old.holder = :holder OR old.lease_until < now()
""")
_RESIGN = text("DELETE FROM index_leader WHERE holder = :holder")
_PENDING = text("SELECT count(DISTINCT note_id) FROM note_tasks")
_NEW = text("SELECT name FROM note_collections WHERE audited_at IS NULL")


class Leader:
    def __init__(
        self, db: Database, store: VectorStore, catalog: Catalog, holder: str, lease_seconds: float
    ) -> None:
        self._db = db
        self._store = store
        self._catalog = catalog
        self._holder = holder
        self._lease_seconds = lease_seconds
        self._leads_until = 0.0
        self._tidied_at: float | None = None
        self._pending = 0
        self.elected = asyncio.Event()

    @property
    def leads(self) -> bool:
        return time.monotonic() < self._leads_until

    def backlog(self) -> int:
        return self._pending if self.leads else 0

    async def run_for_lead(self) -> None:
        asked_at = time.monotonic()
        async with self._db.connection() as conn:
            if not (
                await conn.execute(_LEAD, {"holder": self._holder, "seconds": self._lease_seconds})
            ).rowcount:
                self._leads_until, self._tidied_at = 0, None
                return
            if not self.leads:
                self.elected.set()
            self._leads_until = asked_at + self._lease_seconds
            self._pending = await conn.scalar(_PENDING)

    async def resign(self) -> None:
        self._leads_until = 0
        async with self._db.connection(seconds=1) as conn:
            await conn.execute(_RESIGN, {"holder": self._holder})

    async def mend(self, on_tasks: Callable[[], None]) -> None:
        """Replace what was wiped or is of another model, and have it refilled."""
        await self._catalog.mend()
        async with self._db.connection() as conn:
            new = set(await conn.scalars(_NEW))
        if new:
            for collection in (await self._catalog.refresh()).values():
                if collection.name in new:
                    await audit(self._db, self._store, collection, on_tasks, is_new=True)
            await self._catalog.remove_forerunners()

    async def tidy(self, on_tasks: Callable[[], None]) -> None:
        """On taking the lead and then hourly, find what a crash or a restored backup left in either store."""
        if self._tidied_at is not None and time.monotonic() < self._tidied_at + _TIDY_SECONDS:
            return
        for collection in (await self._catalog.refresh()).values():
            await audit(self._db, self._store, collection, on_tasks, is_new=False)
            if collection.is_made:
                await self._store.compact(collection.name)
        await self._catalog.remove_forerunners()
        self._tidied_at = time.monotonic()
