"""Pauses schedules that cannot go on, and tells webhooks and the feed."""

from dataclasses import dataclass

from prometheus_client import Counter
from sqlalchemy import ColumnElement, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import after_commit
from shared.db.schedule_tables import schedules
from shared.outbox import emit

_PAUSES = Counter("anabranch_schedule_pauses", "Schedules that were paused, but not by their user.", ["code"])


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a schedule is paused, or why a run failed or was skipped."""

    code: str
    message: str


async def pause(conn: AsyncConnection, which: ColumnElement[bool], reason: Reason) -> None:
    """Pauses those of the matching schedules that have a run ahead, in the caller's transaction."""
    active = select(schedules.c.id).where(which, schedules.c.next_at.is_not(None)).order_by(schedules.c.id)
    change = update(schedules).where(schedules.c.id.in_(active.with_for_update(key_share=True)))
    change = change.values(next_at=None, pause_reason=reason).returning(schedules.c.id, schedules.c.user_id)
    paused = (await conn.execute(change)).all()
    for schedule_id, user_id in paused:
        await emit(conn, "schedule.paused", user_id, schedule_id=schedule_id, code=reason.code)
    after_commit(conn, lambda: _PAUSES.labels(reason.code).inc(len(paused)))
