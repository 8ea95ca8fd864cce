"""Reads and writes a user's schedules, in the caller's transaction."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID, uuid4

from sqlalchemy import delete, func, insert, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.paging import Page, decode_cursor, page_of
from gateway.turn_store import TURNS
from shared.db.rows import from_row
from shared.db.schedule_tables import schedule_runs, schedules
from shared.errors import NotFound, OverLimit
from shared.schedule_pauses import Reason
from shared.turns.state import ShownStatus

_schedule, _run = schedules.c, schedule_runs.c
_SHOWN = (
    *_schedule["id", "message", "cron", "at", "timezone", "agent", "chat_id", "next_at"],
    _schedule.pause_reason.is_not(None).label("paused"),
    *_schedule["pause_reason", "created_at"],
)


@dataclass(slots=True)
class Schedule:
    id: UUID
    message: str
    cron: str | None
    at: datetime | None
    timezone: str
    agent: str | None
    chat_id: UUID | None
    next_at: datetime | None
    """Null while it is paused, and after its last run."""
    paused: bool
    pause_reason: Reason | None
    created_at: datetime


@dataclass(slots=True)
class ScheduleRun:
    due_at: datetime
    turn_id: UUID | None
    """Null if no turn was started, and then so is `chat_id`."""
    chat_id: UUID | None
    status: Literal[ShownStatus, "skipped"]
    reason: Reason | None


async def own_schedule(
    conn: AsyncConnection, user_id: str, schedule_id: UUID, *, lock: bool = False
) -> Schedule:
    query = select(*_SHOWN).where(_schedule.id == schedule_id, _schedule.user_id == user_id)
    if row := (await conn.execute(query.with_for_update(key_share=True) if lock else query)).first():
        return from_row(row, Schedule)
    raise NotFound("schedule")


async def add_schedule(conn: AsyncConnection, user_id: str, columns: dict[str, Any], most: int) -> Schedule:
    """Adds a schedule under the user's lock. At the limit, the oldest finished one makes room."""
    own = _schedule.user_id == user_id
    if (await conn.execute(select(func.count()).where(own))).scalar_one() >= most:
        finished = select(_schedule.id).where(
            own, _schedule.next_at.is_(None), _schedule.pause_reason.is_(None)
        )
        oldest = finished.order_by(_schedule.created_at).limit(1).correlate(None)
        if not most or not (await conn.execute(delete(schedules).where(_schedule.id.in_(oldest)))).rowcount:
            message = f"You may have {most:,} schedules. Delete one to make room."
            raise OverLimit("schedule_limit", message, setting="ANABRANCH_USER_SCHEDULES")
    new = insert(schedules).values(id=uuid4(), user_id=user_id, **columns)
    return from_row((await conn.execute(new.returning(*_SHOWN))).one(), Schedule)


async def change_schedule(conn: AsyncConnection, schedule_id: UUID, columns: dict[str, Any]) -> Schedule:
    change = update(schedules).filter_by(id=schedule_id).values(columns)
    return from_row((await conn.execute(change.returning(*_SHOWN))).one(), Schedule)


async def delete_schedule(conn: AsyncConnection, user_id: str, schedule_id: UUID) -> None:
    if not (await conn.execute(delete(schedules).filter_by(id=schedule_id, user_id=user_id))).rowcount:
        raise NotFound("schedule")


async def list_schedules(
    conn: AsyncConnection, user_id: str, limit: int, cursor: str | None
) -> Page[Schedule]:
    query = select(*_SHOWN).where(_schedule.user_id == user_id)
    if cursor:
        query = query.where(
            tuple_(_schedule.created_at, _schedule.id) < decode_cursor(cursor, tuple[datetime, UUID])
        )
    rows = await conn.execute(
        query.order_by(_schedule.created_at.desc(), _schedule.id.desc()).limit(limit + 1)
    )
    return page_of([from_row(row, Schedule) for row in rows], limit, lambda each: (each.created_at, each.id))


async def list_runs(
    conn: AsyncConnection, schedule_id: UUID, limit: int, cursor: str | None
) -> Page[ScheduleRun]:
    turn = TURNS.subquery()
    status = func.coalesce(_run.outcome, turn.c.status, "aborted").label("status")
    query = select(_run.due_at, _run.turn_id, turn.c.chat_id, status, _run.reason)
    query = query.outerjoin_from(schedule_runs, turn, turn.c.id == _run.turn_id)
    query = query.where(_run.schedule_id == schedule_id)
    if cursor:
        query = query.where(_run.due_at < decode_cursor(cursor, datetime))
    rows = await conn.execute(query.order_by(_run.due_at.desc()).limit(limit + 1))
    return page_of([from_row(row, ScheduleRun) for row in rows], limit, lambda each: each.due_at)
