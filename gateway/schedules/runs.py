"""Claims the runs that are due, and records what became of them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, get_args
from uuid import UUID

from prometheus_client import Counter
from sqlalchemy import (
    ARRAY,
    Boolean,
    Text,
    all_,
    bindparam,
    delete,
    exists,
    func,
    literal,
    literal_column,
    select,
    tuple_,
    update,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import Database, after_commit
from shared.db.owner_columns import tenant_in
from shared.db.rows import from_row
from shared.db.schedule_tables import OPEN_RUN, schedule_runs, schedules
from shared.db.tables import turns, workers
from shared.schedule_pauses import Reason, pause
from shared.settings import Settings
from shared.turns.state import IS_LIVE, IS_WORKING

Outcome = Literal["done", "aborted", "failed", "skipped"]

_RUNS = Counter("anabranch_schedule_runs", "Runs of schedules that have ended or were skipped.", ["status"])
for _status in get_args(Outcome):
    _RUNS.labels(_status)
_CLOSED_AT_ONCE = 1000

_schedule, _run = schedules.c, schedule_runs.c
_IS_OPEN = literal_column(OPEN_RUN, Boolean)
_IS_DUE = (_schedule.next_at <= func.now()) & func.coalesce(_schedule.claimed_until <= func.now(), True)
_TURN_IS_LIVE = exists().where(turns.c.id == _run.turn_id, IS_LIVE).correlate(schedule_runs)
_OVERDUE = select(func.now() - func.min(_schedule.next_at)).where(_schedule.next_at <= func.now())
_LOAD = select(
    select(func.count()).where(workers.c.takes_turns_until > func.now()).scalar_subquery(),
    select(func.count()).select_from(turns).where(IS_WORKING).scalar_subquery(),
)
_ENDED = (
    select(*_run["schedule_id", "due_at"], turns.c.status, turns.c.error["code"].astext.label("code"))
    .outerjoin_from(schedule_runs, turns, turns.c.id == _run.turn_id)
    .where(_IS_OPEN, turns.c.id.is_(None) | ~IS_LIVE)
    .limit(_CLOSED_AT_ONCE)
)


@dataclass(slots=True)
class DueRun:
    schedule_id: UUID
    due_at: datetime
    user_id: str
    key_id: str | None
    groups: list[str]
    message: str
    cron: str | None
    timezone: str
    agent: str | None
    chat_id: UUID | None
    last_is_live: bool
    # By the database's clock.
    claimed_at: datetime


@dataclass(slots=True)
class RunRecord:
    schedule_id: UUID
    due_at: datetime
    # The schedule's due time after this one.
    next_at: datetime | None = None
    turn_id: UUID | None = None
    outcome: Outcome | None = None
    reason: Reason | None = None
    # Whether later runs would fail too, until the user acts.
    pauses: bool = False


async def longest_overdue(conn: AsyncConnection) -> timedelta | None:
    """Returns how long ago the oldest run that has not started was due, or None if there is none."""
    overdue: timedelta | None = await conn.scalar(_OVERDUE)
    return overdue


async def free_slots(conn: AsyncConnection, settings: Settings) -> int:
    """Returns how many more turns schedules may give the workers now."""
    worker_count, working = (await conn.execute(_LOAD)).one()
    return max(0, math.ceil(worker_count * settings.worker_turns * settings.schedule_worker_share) - working)


async def claim_due(
    conn: AsyncConnection, count: int, seconds: float, without_tenants: list[str]
) -> list[DueRun]:
    """Claims due runs for so many seconds. Each tenant gets one before any gets a second."""
    tenant = tenant_in(_schedule.user_id)
    place = func.row_number().over(partition_by=tenant, order_by=_schedule.next_at)
    line = select(_schedule.id).where(_IS_DUE, tenant != all_(literal(without_tenants, ARRAY(Text))))
    first = line.order_by(place, func.random()).limit(count).cte("first")
    # As subqueries these could be evaluated more than once, and then claim more than `count`.
    free = select(_schedule.id).where(_schedule.id.in_(select(first.c.id)))
    # Checked again under the lock. `coalesce` keeps the planner, which expects few to be due, off that index.
    free = free.where(func.coalesce(_IS_DUE, False))
    locked = free.with_for_update(key_share=True, skip_locked=True).cte("locked")
    claim = update(schedules).where(_schedule.id == locked.c.id)
    last_is_live = exists().where(_run.schedule_id == _schedule.id, _IS_OPEN, _TURN_IS_LIVE)
    claimed = claim.values(claimed_until=func.now() + timedelta(seconds=seconds)).returning(
        _schedule.id.label("schedule_id"),
        _schedule.next_at.label("due_at"),
        *_schedule["user_id", "key_id", "groups", "message", "cron", "timezone", "agent", "chat_id"],
        last_is_live.correlate(schedules).label("last_is_live"),
        func.now().label("claimed_at"),
    )
    return [from_row(row, DueRun) for row in await conn.execute(claimed)]


async def postpone(conn: AsyncConnection, run: DueRun, seconds: float) -> None:
    """Leaves a claimed run due, to be claimed again after so many seconds."""
    same = update(schedules).filter_by(id=run.schedule_id, next_at=run.due_at)
    await conn.execute(same.values(claimed_until=func.now() + timedelta(seconds=seconds)))


async def record_runs(db: Database, settings: Settings, records: Sequence[RunRecord]) -> None:
    """Stores runs that were started, refused or skipped, and moves their schedules to the next due time."""
    async with db.transaction() as conn:
        due_times = await _lock(conn, [each.schedule_id for each in records])
        # A schedule may have been deleted or changed meanwhile, or another gateway may have recorded its run.
        current = [each for each in records if due_times.get(each.schedule_id) == each.due_at]
        started_late = [
            each
            for each in records
            if each.turn_id and due_times.get(each.schedule_id, each.due_at) != each.due_at
        ]
        if not (stored := current + started_late):
            return
        new = insert(schedule_runs)
        new = new.on_conflict_do_update(
            index_elements=["schedule_id", "due_at"],
            set_={name: new.excluded[name] for name in ("turn_id", "outcome", "reason")},
            where=_run.turn_id.is_(None),
        )
        await conn.execute(
            new, [{column.name: getattr(each, column.name) for column in _run} for each in stored]
        )
        await _forget_old_runs(conn, due_times, settings.schedule_runs_kept)
        if current:
            advance = update(schedules).where(_schedule.id == bindparam("schedule"))
            await conn.execute(
                advance.values(claimed_until=None),
                [{"schedule": each.schedule_id, "next_at": each.next_at} for each in current],
            )
        await _count_outcomes(conn, settings, [each for each in current if each.outcome])


async def close_ended_runs(db: Database, settings: Settings) -> None:
    """Copies the outcome of turns that have ended to their runs, so that ending a turn costs nothing more."""
    async with db.transaction() as conn:
        if not (ended := {(row.schedule_id, row.due_at): row for row in await conn.execute(_ENDED)}):
            return
        schedule_ids = await _lock(conn, [schedule_id for schedule_id, _ in ended])
        still_open = select(*_run["schedule_id", "due_at"]).where(
            _run.schedule_id.in_(schedule_ids), _IS_OPEN
        )
        records = []
        for schedule_id, due_at in await conn.execute(still_open):
            if turn := ended.get((schedule_id, due_at)):
                # A purge aborts a turn before it erases it. A provider's own message could quote the chat.
                outcome: Outcome = turn.status or "aborted"
                reason = (
                    Reason(turn.code, f"Its turn failed with `{turn.code}`.") if outcome == "failed" else None
                )
                records.append(RunRecord(schedule_id, due_at, outcome=outcome, reason=reason))
        if records:
            one = (_run.schedule_id == bindparam("schedule")) & (_run.due_at == bindparam("due"))
            await conn.execute(
                update(schedule_runs).where(one),
                [
                    {
                        "schedule": each.schedule_id,
                        "due": each.due_at,
                        "outcome": each.outcome,
                        "reason": each.reason,
                    }
                    for each in records
                ],
            )
        await _count_outcomes(conn, settings, records)


async def _lock(conn: AsyncConnection, ids: Collection[UUID]) -> dict[UUID, datetime | None]:
    """Locks schedules, which guards their runs too. Returns the `next_at` of those that still exist."""
    query = select(_schedule.id, _schedule.next_at).where(_schedule.id.in_(ids)).order_by(_schedule.id)
    return {row.id: row.next_at for row in await conn.execute(query.with_for_update(key_share=True))}


async def _forget_old_runs(conn: AsyncConnection, schedule_ids: Collection[UUID], kept: int) -> None:
    age = func.row_number().over(partition_by=_run.schedule_id, order_by=_run.due_at.desc()).label("age")
    ranked = select(_run.schedule_id, _run.due_at, age).where(_run.schedule_id.in_(schedule_ids)).subquery().c
    old = select(ranked.schedule_id, ranked.due_at).where(ranked.age > kept)
    is_old = tuple_(_run.schedule_id, _run.due_at).in_(old)
    await conn.execute(delete(schedule_runs).where(is_old, _run.outcome.is_not(None)))


async def _count_outcomes(conn: AsyncConnection, settings: Settings, records: Sequence[RunRecord]) -> None:
    """Updates each schedule's count of failures in a row, and pauses those that have too many."""
    if succeeded := [each.schedule_id for each in records if each.outcome == "done"]:
        had_failed = update(schedules).where(_schedule.id.in_(succeeded), _schedule.failures > 0)
        await conn.execute(had_failed.values(failures=0))
    for record in records:
        after_commit(conn, _RUNS.labels(record.outcome).inc)
        if record.outcome == "failed" and (reason := record.reason):
            own = _schedule.id == record.schedule_id
            one_more = update(schedules).where(own).values(failures=_schedule.failures + 1)
            failures = (await conn.execute(one_more.returning(_schedule.failures))).scalar_one()
            if record.pauses:
                await pause(conn, own, reason)
            elif failures >= settings.max_schedule_failures:
                message = f"{failures} runs failed in a row. The last one: {reason.message}"
                await pause(conn, own, Reason("keeps_failing", message))
