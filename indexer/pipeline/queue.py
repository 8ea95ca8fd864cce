"""A fair queue of indexing tasks: round-robin over organisations, then over the owners in each.

So no import starves another user, and no organisation's many users starve another organisation.
Tasks are retried without limit during an outage. After a few failures of other kinds, the note fails.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from itertools import compress
from typing import Any
from uuid import UUID, uuid4

import structlog
from sqlalchemy import ColumnElement, Select, Update, and_, any_, case, delete, exists, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from indexer.embedding.budget import OverBudget
from indexer.embedding.embedder import EmbedderError
from indexer.pipeline.announcing import announce_settled
from indexer.pipeline.editions import serve_if_ready
from shared.background import cancel_all, every
from shared.db.engine import Database
from shared.db.note_tables import note_tasks, notes
from shared.errors import Unavailable
from shared.notes.tasks import TaskKind
from shared.owners import name_of

log = structlog.get_logger()

MOST_TRIES = 6
GAVE_UP = "Indexing this note failed"

# The pause before a task's second try. It doubles with each further one.
_FIRST_PAUSE = 0.5
_BATCHING_SECONDS = 0.25
# A budget may also grow by a change of the settings, which wakes nothing.
_LONGEST_WAIT_FOR_BUDGET = timedelta(hours=1)
# These are faults in our own code, which another try would only repeat.
_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, TypeError, ValueError)

_task = note_tasks.c


@dataclass(frozen=True, slots=True)
class Task:
    subject_id: int
    note_id: int | None
    # The present try is counted too.
    tries: int


@dataclass(frozen=True, slots=True)
class TaskBatch:
    """Indexing tasks of one kind and one owner that were claimed together."""

    kind: TaskKind
    owner: str
    claim: UUID
    tasks: list[Task]

    @property
    def ids(self) -> list[int]:
        return [task.subject_id for task in self.tasks]

    @property
    def note_ids(self) -> list[int]:
        return sorted({task.note_id for task in self.tasks if task.note_id is not None})

    @property
    def tries(self) -> int:
        return max(task.tries for task in self.tasks)

    @property
    def is_held(self) -> ColumnElement[bool]:
        return and_(_task.kind == self.kind, _task.subject_id.in_(self.ids), _task.claim == self.claim)

    async def finish(self, conn: AsyncConnection) -> bool:
        """Locks the notes and deletes the tasks. Returns False if they were requeued or cancelled."""
        await lock_notes(conn, self.note_ids)
        return (await conn.execute(delete(note_tasks).where(self.is_held))).rowcount > 0


Work = Callable[[TaskBatch], Awaitable[None]]


class TaskQueue:
    def __init__(self, db: Database, kind: TaskKind, lease_seconds: float) -> None:
        self._db = db
        self._kind: TaskKind = kind
        self._lease_seconds = lease_seconds
        self._last_tenant = ""
        # The owner who last had a batch, for each organisation that has had one since the queue was empty.
        self._last_owners: dict[str, str] = {}
        self._lanes: list[asyncio.Event] = []

    def wake(self) -> None:
        for lane in self._lanes:
            lane.set()

    async def lane(self, limit: int, work: Work, may_work: asyncio.Event) -> None:
        """Runs `work` on batches of up to `limit` tasks whenever the queue is woken, until cancelled."""

        async def drain() -> None:
            last_owner = None
            while may_work.is_set() and (batch := await self.step(limit, work)):
                if batch.owner == last_owner and len(batch.ids) < limit:
                    # An import is trickling in. A full batch costs hardly more than a small one.
                    await asyncio.sleep(_BATCHING_SECONDS)
                last_owner = batch.owner

        self._lanes.append(wake := asyncio.Event())
        await may_work.wait()
        await every(60, drain, wake)

    async def step(self, limit: int, work: Work) -> TaskBatch | None:
        if (batch := await self._claim(limit)) is None:
            return None
        # Tasks that have failed before go one by one, so that the one at fault fails alone.
        parts = [replace(batch, tasks=[task]) for task in batch.tasks] if batch.tries > 1 else [batch]
        renewal = asyncio.create_task(self._keep_renewing(batch))
        try:
            for part in parts:
                await self._try(part, work)
        except Unavailable:
            await self._postpone(batch, 0, claim=uuid4(), tries=_task.tries - 1)
            raise
        finally:
            await cancel_all(renewal)
        return batch

    async def _next_owner(self) -> str | None:
        due = _is_due(self._kind)
        async with self._db.connection() as conn:
            tenant = await conn.scalar(_next_after(_task.tenant, self._last_tenant, due))
            if tenant is None:
                self._last_owners.clear()
                return None
            self._last_tenant = tenant
            if name_of(tenant):
                # A user in no organisation is a tenant alone.
                return tenant
            last_owner = self._last_owners.get(tenant, "")
            owner = await conn.scalar(_next_after(_task.owner, last_owner, due & (_task.tenant == tenant)))
        self._last_owners[tenant] = owner or ""
        return owner

    async def _claim(self, limit: int) -> TaskBatch | None:
        if (owner := await self._next_owner()) is None:
            return None
        oldest = (
            select(_task.subject_id)
            .where(_is_due(self._kind), _task.owner == owner)
            .order_by(_task.due_at, _task.subject_id)
            .limit(limit)
        )
        claim = uuid4()
        # A requeued task loses its claim, so its count of tries restarts.
        tries = case((_task.claim.is_(None), 1), else_=_task.tries + 1)
        claiming = (
            self._update_unlocked(oldest, self._lease_seconds)
            .values(claim=claim, tries=tries)
            .returning(_task.owner, _task.subject_id, _task.note_id, _task.tries)
        )
        async with self._db.connection() as conn:
            rows = sorted(await conn.execute(claiming), key=lambda row: row.subject_id)
        if not rows:
            return None
        tasks = [Task(row.subject_id, row.note_id, row.tries) for row in rows]
        return TaskBatch(self._kind, rows[0].owner, claim, tasks)

    async def _try(self, batch: TaskBatch, work: Work) -> None:
        if batch.tries > MOST_TRIES:
            await self._give_up(batch, "the indexer stopped at each try")
            return
        try:
            await work(batch)
        except Unavailable:
            raise
        except OverBudget as budget:
            await self._wait_for_budget(batch, budget.until)
        except Exception as error:
            log.exception("task_failed", kind=batch.kind, note_ids=batch.note_ids, tries=batch.tries)
            if len(batch.tasks) == 1 and (batch.tries == MOST_TRIES or isinstance(error, _BUGS)):
                cause = str(error).rstrip(".") if isinstance(error, EmbedderError) else "an internal error"
                await self._give_up(batch, cause)
            else:
                # Under another claim, the renewal of this batch leaves the pause alone.
                await self._postpone(batch, _FIRST_PAUSE * 2 ** (batch.tries - 1), claim=uuid4())

    async def _wait_for_budget(self, batch: TaskBatch, until: datetime) -> None:
        """Postpones all of an over-budget owner's due tasks at once, to avoid trying them one by one."""
        theirs = select(_task.subject_id).where(
            _task.owner == batch.owner, _is_due(self._kind) | batch.is_held
        )
        waiting = self._update_unlocked(theirs, 0).values(
            due_at=func.least(until, func.now() + _LONGEST_WAIT_FOR_BUDGET), claim=None
        )
        async with self._db.connection(seconds=120) as conn:
            await conn.execute(waiting)

    async def _give_up(self, batch: TaskBatch, cause: str) -> None:
        error = f"{GAVE_UP} ({cause}). Upload it again, or rebuild the index, to retry."
        async with self._db.transaction(seconds=120) as conn:
            if await batch.finish(conn):
                await conn.execute(update(notes).where(notes.c.id.in_(batch.note_ids)).values(error=error))
                await serve_if_ready(conn, batch.note_ids)
                await announce_settled(conn, batch.note_ids)

    async def _keep_renewing(self, batch: TaskBatch) -> None:
        await asyncio.sleep(self._lease_seconds / 3)
        await every(self._lease_seconds / 3, lambda: self._postpone(batch, self._lease_seconds))

    async def _postpone(self, batch: TaskBatch, seconds: float, **changes: object) -> None:
        held = select(_task.subject_id).where(batch.is_held)
        async with self._db.connection() as conn:
            await conn.execute(self._update_unlocked(held, seconds).values(**changes))

    def _update_unlocked(self, ids: Select[Any], seconds: float) -> Update:
        """Builds an update that makes the tasks due in `seconds`, skipping rows that are locked."""
        # As an array the subquery runs once, whatever the plan, and so keeps to its limit.
        unlocked = func.array(ids.with_for_update(skip_locked=True).correlate(None).scalar_subquery())
        return (
            update(note_tasks)
            .where(_task.kind == self._kind, _task.subject_id == any_(unlocked))
            .values(due_at=func.now() + timedelta(seconds=seconds))
        )


async def lock_notes(conn: AsyncConnection, note_ids: list[int]) -> None:
    in_order = select(notes.c.id).where(notes.c.id.in_(note_ids)).order_by(notes.c.id)
    await conn.execute(in_order.with_for_update(key_share=True))


async def wake_queues_with_work(db: Database, queues: dict[TaskKind, TaskQueue]) -> None:
    async with db.connection() as conn:
        have_work = (await conn.execute(_select_has_due_tasks(*queues))).one()
    for queue in compress(queues.values(), have_work):
        queue.wake()


@cache
def _select_has_due_tasks(*kinds: TaskKind) -> Select[*tuple[bool, ...]]:
    return select(*(exists().where(_is_due(kind)) for kind in kinds))


def _next_after(keys: ColumnElement[str], last: str, among: ColumnElement[bool]) -> Select[str | None]:
    """Selects the smallest key greater than `last`, or else the first key, for round-robin order."""
    first = select(keys).where(among).order_by(keys).limit(1).correlate(None)
    return select(func.coalesce(first.where(keys > last).scalar_subquery(), first.scalar_subquery()))


def _is_due(kind: TaskKind) -> ColumnElement[bool]:
    return and_(_task.kind == kind, _task.due_at <= func.now())
