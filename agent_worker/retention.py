"""Erases the chats that have been idle for longer than their organisation keeps them.

Each batch is one transaction, and what remains to be done is found in the chats themselves. So a run that
breaks off loses nothing, and two runs side by side do no harm. A batch that fails is halved until the chat at
fault is found, so that one chat holds up no other.
"""

import time
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog
from sqlalchemy import ColumnElement, Float, exists, func, literal, select

from agent_worker import metrics
from shared import audit
from shared.backends import Backends
from shared.chat_erasure import chats_at_rest, erase_locked_chats
from shared.db.owner_tables import orgs, users
from shared.db.tables import chats, turns
from shared.owners import name_of, org_of
from shared.text import to_json
from shared.turns.state import IS_LIVE

log = structlog.get_logger()

_USERS_AT_ONCE = 1000
# A sub-agent's chat is erased with its parent's, however long it has been idle.
_IS_NO_CHILD = chats.c.parent_id.is_(None)
_HAS_LIVE_TURN = exists().where(turns.c.chat_id == chats.c.id, IS_LIVE).correlate(chats)


class Place(NamedTuple):
    """How far a run has got through the users, in the order of their keys."""

    user_id: str = ""
    # How many of that user's oldest chats could not be erased, and are left to the next run.
    skipped: int = 0
    # The size of the next batch, if that is smaller than usual because the last one failed.
    retry_size: int = 0


async def erase_idle_chats(backends: Backends, seconds: float, start: Place | None = None) -> Place | None:
    """Tries batches for `seconds`, and at least one. Returns where to go on, or None if it has finished."""
    deadline, place = time.monotonic() + seconds, start or Place()
    async for user_id, idle_since in _users_with_idle_chats(backends, place.user_id):
        place = place if place.user_id == user_id else Place(user_id)
        while following := await _try_batch(backends, place, idle_since):
            place = following
            if time.monotonic() >= deadline:
                return place
    return None


async def _users_with_idle_chats(backends: Backends, first: str) -> AsyncIterator[tuple[str, datetime]]:
    """Yields each user from `first` on who has a chat that is due, and the time before which one is idle."""
    days = func.coalesce(orgs.c.retention_days, literal(backends.settings.retention_days, Float))
    idle_since = func.now() - literal(timedelta(days=1)).op("*")(days)
    oldest = (
        select(func.min(chats.c.updated_at))
        .where(chats.c.user_id == users.c.user_id, _IS_NO_CHILD)
        .scalar_subquery()
    )
    page = select(users.c.user_id, idle_since.label("idle_since"), (oldest < idle_since).label("is_due"))
    page = page.outerjoin_from(users, orgs, users.c.org == orgs.c.org).where(days.is_not(None))
    page, remaining = page.order_by(users.c.user_id).limit(_USERS_AT_ONCE), users.c.user_id >= first
    while True:
        async with backends.db.connection(seconds=60) as conn:
            rows = (await conn.execute(page.where(remaining))).all()
        for row in rows:
            if row.is_due:
                yield row.user_id, row.idle_since
        if len(rows) < _USERS_AT_ONCE:
            return
        remaining = users.c.user_id > rows[-1].user_id


async def _try_batch(backends: Backends, place: Place, idle_since: datetime) -> Place | None:
    """Tries to erase a user's next batch. Returns the place after it, or None if no chat is left to try."""
    is_idle = (chats.c.user_id == place.user_id) & (chats.c.updated_at < idle_since) & ~_HAS_LIVE_TURN
    is_idle &= _IS_NO_CHILD
    oldest = select(chats.c.id).where(is_idle).order_by(chats.c.updated_at, chats.c.id).offset(place.skipped)
    # This query is outside the `try`, so that an outage of Postgres ends the run.
    async with backends.db.connection() as conn:
        due = (await conn.scalars(oldest.limit(place.retry_size or backends.settings.retention_batch))).all()
    if not due:
        return None
    try:
        # Idleness is checked again under the lock, which spares a chat that its user has just come back to.
        await _erase(backends, place.user_id, chats.c.id.in_(due) & is_idle)
    except Exception:
        log.exception("retention_batch_failed", chats=len(due), first_chat_row=due[0])
        if len(due) > 1:
            return Place(place.user_id, place.skipped, retry_size=len(due) // 2)
        metrics.ERASURES_FAILED.labels("retention").inc()
        return Place(place.user_id, place.skipped + 1)
    return Place(place.user_id, place.skipped)


async def _erase(backends: Backends, user_id: str, which: ColumnElement[bool]) -> None:
    async with chats_at_rest(backends, which) as (conn, chat_ids):
        if chat_ids:
            await erase_locked_chats(conn, chat_ids)
            target = f"{name_of(user_id)} {to_json({'chats': len(chat_ids)})}"
            await audit.record(conn, None, "retention.erase", target, org=org_of(user_id))
    metrics.RETENTION_ERASED.inc(len(chat_ids))
