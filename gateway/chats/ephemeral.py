"""Erases the chat of a turn that was asked for with `store: false`, once that turn has ended."""

from datetime import timedelta
from uuid import UUID

from sqlalchemy import Select, func, select

from shared.backends import Backends
from shared.background import every
from shared.chat_erasure import erase_chat
from shared.db.tables import turns
from shared.turns.state import IS_LIVE

_BATCH = 100
# A sub-agent's chat is erased with its parent's.
_ENDED = (
    select(turns.c.chat_id).where(turns.c.is_unstored, ~IS_LIVE, turns.c.parent_id.is_(None)).limit(_BATCH)
)


async def erase_ephemeral(backends: Backends, turn_id: UUID) -> None:
    await _erase(backends, _ENDED.where(turns.c.id == turn_id))


async def erase_abandoned(backends: Backends) -> None:
    """Keeps erasing the ephemeral chats whose turns ended over a lease ago, and that no reader erased."""
    seconds = backends.settings.lease_seconds
    overdue = _ENDED.where(turns.c.ended_at < func.now() - timedelta(seconds=seconds))

    async def erase_overdue() -> None:
        await _erase(backends, overdue)

    await every(seconds, erase_overdue)


async def _erase(backends: Backends, ended: Select[int]) -> None:
    while True:
        async with backends.db.connection() as conn:
            chat_ids = (await conn.scalars(ended)).all()
        for chat_id in chat_ids:
            await erase_chat(backends, chat_id)
        if len(chat_ids) < _BATCH:
            return
