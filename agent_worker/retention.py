"""Erases the chats that have been idle for longer than their organisation keeps them.

Each batch is one transaction, and what remains to be done is found in the chats themselves. So a run that
breaks off loses nothing, and two runs side by side do no harm.
"""

import time
from collections.abc import AsyncIterator
from datetime import datetime, timedelta

from sqlalchemy import Float, exists, func, literal, select

from agent_worker import metrics
from shared import audit
from shared.backends import Backends
from shared.chat_erasure import chats_at_rest, erase_locked_chats
from shared.db.owner_tables import orgs, users
from shared.db.tables import chats, turns
from shared.owners import name_of, org_of
from shared.text import to_json
from shared.turns.state import IS_LIVE

_USERS_AT_ONCE = 1000
_HAS_LIVE_TURN = exists().where(turns.c.chat_id == chats.c.id, IS_LIVE).correlate(chats)


async def erase_idle_chats(backends: Backends, seconds: float) -> bool:
    """Erases batches until `seconds` have passed, and at least one. Returns whether more may be due."""
    deadline = time.monotonic() + seconds
    async for user_id, idle_since in _users_with_idle_chats(backends):
        erased = backends.settings.retention_batch
        while erased == backends.settings.retention_batch:
            erased = await _erase_batch(backends, user_id, idle_since)
            if erased and time.monotonic() >= deadline:
                return True
    return False


async def _users_with_idle_chats(backends: Backends) -> AsyncIterator[tuple[str, datetime]]:
    """Yields each user who has a chat that is due, and the time before which a chat counts as idle."""
    days = func.coalesce(orgs.c.retention_days, literal(backends.settings.retention_days, Float))
    idle_since = func.now() - literal(timedelta(days=1)).op("*")(days)
    oldest = select(func.min(chats.c.updated_at)).where(chats.c.user_id == users.c.user_id).scalar_subquery()
    page = select(users.c.user_id, idle_since.label("idle_since"), (oldest < idle_since).label("is_due"))
    page = page.outerjoin_from(users, orgs, users.c.org == orgs.c.org).where(days.is_not(None))
    page, after = page.order_by(users.c.user_id).limit(_USERS_AT_ONCE), ""
    while True:
        async with backends.db.connection(seconds=60) as conn:
            rows = (await conn.execute(page.where(users.c.user_id > after))).all()
        for row in rows:
            if row.is_due:
                yield row.user_id, row.idle_since
        if len(rows) < _USERS_AT_ONCE:
            return
        after = rows[-1].user_id


async def _erase_batch(backends: Backends, user_id: str, idle_since: datetime) -> int:
    is_idle = (chats.c.user_id == user_id) & (chats.c.updated_at < idle_since) & ~_HAS_LIVE_TURN
    oldest = select(chats.c.id).where(is_idle).order_by(chats.c.updated_at)
    async with backends.db.connection() as conn:
        due = (await conn.scalars(oldest.limit(backends.settings.retention_batch))).all()
    # Idleness is checked again under the lock, which spares a chat that its user has just come back to.
    async with chats_at_rest(backends, chats.c.id.in_(due) & is_idle) as (conn, chat_ids):
        if chat_ids:
            await erase_locked_chats(conn, chat_ids)
            target = f"{name_of(user_id)} {to_json({'chats': len(chat_ids)})}"
            await audit.record(conn, None, "retention.erase", target, org=org_of(user_id))
    metrics.RETENTION_ERASED.inc(len(chat_ids))
    return len(chat_ids)
