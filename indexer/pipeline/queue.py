"""Hands out the tasks of one kind, taking their owners in turn so that no import starves another user."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from uuid import UUID, uuid4

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.background import cancel_all, every
from shared.db.engine import Database
from shared.notes.tasks import TaskKind

_GATHER_SECONDS = 0.25

_DUE = "FROM note_tasks WHERE kind = :kind AND due_at <= now()"
_LEASE = "now() + make_interval(secs => :seconds)"
_CLAIM = text(f"""
    WITH turn AS (
        (SELECT owner {_DUE} AND owner > :last_owner ORDER BY owner LIMIT 1)
        UNION ALL (SELECT owner {_DUE} ORDER BY owner LIMIT 1)
        LIMIT 1
    )
    UPDATE note_tasks SET claim = :claim, due_at = {_LEASE}
    WHERE kind = :kind AND subject_id = ANY(ARRAY(
        SELECT subject_id {_DUE} AND owner = (SELECT owner FROM turn)
        ORDER BY due_at, subject_id LIMIT :limit FOR UPDATE SKIP LOCKED
    ))
    RETURNING subject_id, note_id, owner
""")
_HELD = "kind = :kind AND subject_id = ANY(:ids) AND claim = :claim"
_PUT_OFF = text(f"""
    UPDATE note_tasks SET due_at = {_LEASE} WHERE kind = :kind AND subject_id = ANY(ARRAY(
        SELECT subject_id FROM note_tasks WHERE {_HELD} FOR UPDATE SKIP LOCKED
    ))
""")
_FINISH = text(f"DELETE FROM note_tasks WHERE {_HELD}")
_KINDS_DUE = text("""
    SELECT known FROM unnest(CAST(:kinds AS text[])) AS known
    WHERE EXISTS (SELECT FROM note_tasks WHERE kind = known AND due_at <= now())
""")
_LOCK_NOTES = text("SELECT FROM notes WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE")


@dataclass(frozen=True, slots=True)
class Batch:
    """Tasks of one kind and one owner."""

    kind: TaskKind
    owner: str
    claim: UUID
    ids: list[int]
    note_ids: list[int]

    async def finish(self, conn: AsyncConnection) -> bool:
        """Locks the notes. False if the tasks were set again or cancelled, and their result is of no use."""
        await lock_notes(conn, self.note_ids)
        return (await conn.execute(_FINISH, self.held)).rowcount > 0

    @property
    def held(self) -> dict[str, object]:
        return {"kind": self.kind, "ids": self.ids, "claim": self.claim}


Work = Callable[[Batch], Awaitable[None]]


class TaskQueue:
    def __init__(self, db: Database, kind: TaskKind, lease_seconds: float) -> None:
        self._db = db
        self._kind: TaskKind = kind
        self._lease_seconds = lease_seconds
        self._last_owner = ""
        self._lanes: list[asyncio.Event] = []

    def wake(self) -> None:
        for lane in self._lanes:
            lane.set()

    async def lane(self, limit: int, work: Work, may_work: asyncio.Event) -> None:
        """Work off batches whenever woken, until cancelled."""

        async def drain() -> None:
            last_owner = None
            while may_work.is_set() and (batch := await self.step(limit, work)):
                if batch.owner == last_owner and len(batch.ids) < limit:
                    # An import is trickling in. A full batch costs hardly more than a small one.
                    await asyncio.sleep(_GATHER_SECONDS)
                last_owner = batch.owner

        self._lanes.append(wake := asyncio.Event())
        await may_work.wait()
        await every(60, drain, wake)

    async def step(self, limit: int, work: Work) -> Batch | None:
        if batch := await self._claim(limit):
            async with self._holding(batch):
                await work(batch)
        return batch

    async def _claim(self, limit: int) -> Batch | None:
        claim = uuid4()
        values = {"kind": self._kind, "claim": claim, "limit": limit, "seconds": self._lease_seconds}
        async with self._db.connection() as conn:
            rows = (await conn.execute(_CLAIM, values | {"last_owner": self._last_owner})).all()
        if not rows:
            return None
        self._last_owner = rows[0].owner
        note_ids = sorted({row.note_id for row in rows} - {None})
        return Batch(self._kind, rows[0].owner, claim, sorted(row.subject_id for row in rows), note_ids)

    @asynccontextmanager
    async def _holding(self, batch: Batch) -> AsyncIterator[None]:
        async def put_off(seconds: float = self._lease_seconds) -> None:
            async with self._db.connection() as conn:
                await conn.execute(_PUT_OFF, batch.held | {"seconds": seconds})

        async def keep_renewing() -> None:
            await asyncio.sleep(self._lease_seconds / 3)
            await every(self._lease_seconds / 3, put_off)

        renewal = asyncio.create_task(keep_renewing())
        try:
            try:
                yield
            finally:
                await cancel_all(renewal)
        except Exception:
            # To the back of their owner's line, so that a batch which always fails holds up nothing else.
            await put_off(0)
            raise


async def lock_notes(conn: AsyncConnection, note_ids: list[int]) -> None:
    await conn.execute(_LOCK_NOTES, {"ids": note_ids})


async def wake_those_with_work(db: Database, queues: dict[TaskKind, TaskQueue]) -> None:
    async with db.connection() as conn:
        for kind in list(await conn.scalars(_KINDS_DUE, {"kinds": list(queues)})):
            queues[kind].wake()
