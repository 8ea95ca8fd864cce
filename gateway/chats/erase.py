"""Erases a chat for good, with everything that holds its text."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.attachments import removing_orphaned_attachments
from shared.backends import Backends
from shared.bus.turn_log import erase_logs
from shared.db.tables import chats, turns
from shared.jobs import discard_exports_of_chat
from shared.turns.abort import abort_chat
from shared.turns.state import IS_LIVE

_ERASE_SECONDS = 120


async def erase_chat(backends: Backends, chat_id: int) -> None:
    async with chat_at_rest(backends, chat_id) as conn, removing_orphaned_attachments(conn, chat_id):
        await discard_exports_of_chat(conn, chat_id)
        await conn.execute(delete(chats).where(chats.c.id == chat_id))


@asynccontextmanager
async def chat_at_rest(backends: Backends, chat_id: int) -> AsyncIterator[AsyncConnection]:
    """Aborts the chat's live turns, erases their replay logs and locks it. Retries if a new turn starts."""
    recent = turns.c.ended_at > func.now() - timedelta(seconds=2 * backends.settings.replay_seconds)
    with_logs = select(turns.c.id, IS_LIVE.label("live")).where(turns.c.chat_id == chat_id, IS_LIVE | recent)
    while True:
        async with backends.db.connection() as conn:
            seen = (await conn.execute(with_logs)).all()
        if any(turn.live for turn in seen):
            await abort_chat(backends, chat_id)
        # The logs first: if Redis is down the request fails, and can be repeated while the rows name them.
        await erase_logs(backends.bus, [turn.id for turn in seen])
        async with backends.db.transaction(seconds=_ERASE_SECONDS) as conn:
            await conn.execute(select(chats.c.id).where(chats.c.id == chat_id).with_for_update())
            if set(await conn.scalars(with_logs)) <= {turn.id for turn in seen}:
                yield conn
                return
