"""Leader election among indexers. The leader audits the vector store and reports the indexing backlog."""

import asyncio
import time
from collections.abc import Callable
from datetime import timedelta

from prometheus_client import Gauge
from sqlalchemy import delete, exists, func, literal, select, update
from sqlalchemy.dialects.postgresql import insert

from indexer.catalog import Catalog, Collection
from indexer.pipeline.points import drop_orphans
from indexer.pipeline.queue import GAVE_UP, lock_notes
from indexer.store.interface import VectorStore
from shared.db.engine import Database
from shared.db.note_tables import index_leader, note_chunks, note_collections, note_tasks, notes
from shared.db.tables import chat_messages, chats

PENDING = Gauge(
    "anabranch_index_pending", "Notes that wait for the index. One indexer reports them; the others report 0."
)

_TIDY_SECONDS = 3600
_AUDIT_PAGE = 2000
_COUNT_PENDING = select(func.count(note_tasks.c.note_id.distinct()))
_WITH_SOURCES = note_chunks.outerjoin(notes).outerjoin(chat_messages.join(chats))
_TASK_COLUMNS = ["kind", "subject_id", "note_id", "owner"]


class Leader:
    def __init__(
        self, db: Database, store: VectorStore, catalog: Catalog, holder: str, lease_seconds: float
    ) -> None:
        self._db = db
        self._store = store
        self._catalog = catalog
        self._holder = holder
        self._lease_seconds = lease_seconds
        lease = {"holder": holder, "lease_until": func.now() + timedelta(seconds=lease_seconds)}
        is_free = (index_leader.c.holder == holder) | (index_leader.c.lease_until < func.now())
        lead = insert(index_leader).values(id=True, **lease)
        self._lease_upsert = lead.on_conflict_do_update(index_elements=["id"], set_=lease, where=is_free)
        self._leads_until = 0.0
        self._tidied_at: float | None = None
        self._pending = 0
        self.elected = asyncio.Event()

    @property
    def leads(self) -> bool:
        return time.monotonic() < self._leads_until

    def backlog(self) -> int:
        return self._pending if self.leads else 0

    async def renew_leadership(self) -> None:
        asked_at = time.monotonic()
        async with self._db.connection() as conn:
            if not (await conn.execute(self._lease_upsert)).rowcount:
                self._leads_until, self._tidied_at = 0, None
                return
            if not self.leads:
                self.elected.set()
            self._leads_until = asked_at + self._lease_seconds
            self._pending = await conn.scalar(_COUNT_PENDING) or 0

    async def resign(self) -> None:
        self._leads_until = 0
        async with self._db.connection(seconds=1) as conn:
            await conn.execute(delete(index_leader).where(index_leader.c.holder == self._holder))

    async def refill(self, on_tasks: Callable[[], None]) -> None:
        """Queues the tasks that fill a new collection, and removes the previous one once they are done."""
        known = self._catalog.known
        if new := [each for each in known.values() if each.audited_at is None and each.kind != "previous"]:
            for collection in new:
                await self._audit(collection, on_tasks, is_new=True)
            await self._catalog.remove_replaced()
        elif "previous" in known and not await self._is_embedding_again():
            await self._catalog.retire_previous()

    async def tidy(self, on_tasks: Callable[[], None]) -> None:
        """Reconciles the vector store with Postgres and compacts it, on becoming leader and then hourly."""
        if self._tidied_at is not None and time.monotonic() < self._tidied_at + _TIDY_SECONDS:
            return
        for collection in (await self._catalog.refresh()).values():
            if collection.kind == "previous":
                continue
            await self._audit(collection, on_tasks, is_new=False)
            if collection.is_created:
                await self._store.compact(collection.name)
        await self._catalog.remove_replaced()
        self._tidied_at = time.monotonic()

    async def _is_embedding_again(self) -> bool:
        """Returns whether any chunk still waits to be re-embedded after a change of model.

        Chunks that were never embedded do not count, or a steady import would delay the switch for ever.
        """
        waiting = exists().where(note_tasks.c.kind == "vector", note_tasks.c.subject_id == note_chunks.c.id)
        async with self._db.connection() as conn:
            return bool(await conn.scalar(select(waiting.where(note_chunks.c.model.is_not(None)))))

    async def _audit(self, collection: Collection, on_tasks: Callable[[], None], *, is_new: bool) -> None:
        """Compares a collection with the chunks in Postgres, and queues fixes for missing or extra points."""
        after: int | None = 0
        while after is not None:
            after = await self._audit_page(collection, after, is_new)
            on_tasks()
        if is_new or collection.audited_at:
            audited = update(note_collections).where(note_collections.c.name == collection.name)
            async with self._db.connection() as conn:
                await conn.execute(audited.values(audited_at=func.now()))

    async def _audit_page(self, collection: Collection, after: int, is_new: bool) -> int | None:
        chunk = note_chunks.c
        failed = (chunk.model == literal(collection.model)) & chunk.vector.is_(None)
        if not is_new:
            failed |= notes.c.error.startswith(GAVE_UP)
        page = select(chunk.id, chunk.note_id, failed.label("failed")).outerjoin(notes)
        page = page.where(chunk.id > after)
        async with self._db.connection() as conn:
            chunks = {row.id: row for row in await conn.execute(page.order_by(chunk.id).limit(_AUDIT_PAGE))}
        points = set(
            await self._store.ids(collection.name, after, _AUDIT_PAGE) if collection.is_created else []
        )
        # Compare only up to the last id of a full page, since that side may have more ids after it.
        end = min((max(side) for side in (chunks, points) if len(side) == _AUDIT_PAGE), default=None)
        if is_new and collection.kind == "keywords":
            # Any points that it has were made by older rules.
            points -= chunks.keys()
        unmatched = [each for each in chunks.keys() ^ points if each <= (end or each)]
        async with self._db.transaction(seconds=60) as conn:
            if missing := [each for each in unmatched if each in chunks and not chunks[each].failed]:
                await lock_notes(conn, list({chunks[each].note_id for each in missing}))
                owner = func.coalesce(notes.c.owner, chats.c.user_id)
                rows = select(literal(collection.kind), chunk.id, notes.c.id, owner).select_from(
                    _WITH_SOURCES
                )
                tasks = insert(note_tasks).from_select(_TASK_COLUMNS, rows.where(chunk.id.in_(missing)))
                # A claimed task may be writing to the replaced collection, so it is queued again.
                again = note_tasks.c.claim.is_not(None) & is_new
                anew = {"claim": None, "due_at": func.now()}
                await conn.execute(
                    tasks.on_conflict_do_update(note_tasks.primary_key, set_=anew, where=again)
                )
            if orphans := [each for each in unmatched if each in points]:
                await conn.execute(drop_orphans(orphans))
        return end
