"""Erases chats for good, with everything that holds their text. Purges, erasures and retention all use it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from sqlalchemy import ColumnElement, Select, delete, func, select, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.attachments import removing_orphaned_attachments
from shared.backends import Backends
from shared.bus.turn_log import erase_logs
from shared.chat_search import erase_quotes, unindex_chats
from shared.db.schedule_tables import schedules
from shared.db.tables import chat_messages, chats, turns
from shared.jobs import discard_exports_of_chats
from shared.schedule_pauses import Reason, pause
from shared.turns.abort import abort_chat
from shared.turns.state import IS_LIVE

_ERASE_SECONDS = 120
_CHAT_ERASED = Reason("not_found", "Its chat was erased. Choose another chat, or none, and resume it.")


async def erase_chat(backends: Backends, chat_id: int) -> None:
    async with chats_at_rest(backends, chats.c.id == chat_id) as (conn, chat_ids):
        await erase_locked_chats(conn, chat_ids)


async def erase_locked_chats(conn: AsyncConnection, chat_ids: Sequence[int]) -> None:
    """Erases locked chats that have no live turn, with the chats of their sub-agents."""
    # The purge of a note locks a sub-agent's chat alone, and then needs the same exports.
    children = select(chats.c.id).where(chats.c.parent_id.in_(chat_ids)).order_by(chats.c.id)
    chat_ids = [*chat_ids, *await conn.scalars(children.with_for_update())]
    uids = select(chats.c.uid).where(chats.c.id.in_(chat_ids))
    await pause(conn, schedules.c.chat_id.in_(uids), _CHAT_ERASED)
    async with removing_orphaned_attachments(conn, chat_ids):
        await discard_exports_of_chats(conn, chat_ids)
        await unindex_chats(conn, chat_ids)
        await erase_quotes(conn, chat_messages.c.chat_id.in_(chat_ids))
        await conn.execute(delete(chats).where(chats.c.id.in_(chat_ids)))


@asynccontextmanager
async def chats_at_rest(
    backends: Backends, which: ColumnElement[bool]
) -> AsyncIterator[tuple[AsyncConnection, Sequence[int]]]:
    """Aborts the matching chats' live turns, erases their replay logs and locks them.

    Yields the transaction and the ids of the chats that still match. It starts again if a new turn has begun.
    """
    recent = turns.c.ended_at > func.now() - timedelta(seconds=2 * backends.settings.replay_seconds)
    with_logs = select(turns.c.id, turns.c.chat_id, IS_LIVE.label("live")).where(IS_LIVE | recent)
    matching = select(chats.c.id).where(which)
    while True:
        async with backends.db.connection() as conn:
            seen = (await conn.execute(with_logs.where(_is_in_family(matching)))).all()
        for chat_id in {turn.chat_id for turn in seen if turn.live}:
            await abort_chat(backends, chat_id)
        # The logs first: if Redis is down the request fails, and can be repeated while the rows name them.
        await erase_logs(backends.bus, [turn.id for turn in seen])
        async with backends.db.transaction(seconds=_ERASE_SECONDS) as conn:
            chat_ids = (await conn.scalars(matching.order_by(chats.c.id).with_for_update())).all()
            now = await conn.scalars(
                with_logs.where(_is_in_family(select(chats.c.id).where(chats.c.id.in_(chat_ids))))
            )
            if set(now) <= {turn.id for turn in seen}:
                yield conn, chat_ids
                return


def _is_in_family(chat_ids: Select[int]) -> ColumnElement[bool]:
    """Matches the turns of these chats and of their sub-agents' chats."""
    child = chats.alias().c
    return turns.c.chat_id.in_(union_all(chat_ids, select(child.id).where(child.parent_id.in_(chat_ids))))
