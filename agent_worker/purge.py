"""Erases chats and messages that were deleted long ago, in small transactions that block no chat."""

from datetime import timedelta

import structlog
from sqlalchemy import ColumnElement, delete, func, select, true, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker import metrics
from shared.attachments import removing_orphaned_attachments
from shared.chat_erasure import erase_locked_chats
from shared.chat_search import erase_quotes, unindex_messages
from shared.db.engine import Database
from shared.db.support_tables import erase_copies
from shared.db.tables import chat_messages, chats

log = structlog.get_logger()


async def purge_bin(db: Database, bin_days: float, batch: int = 500) -> None:
    """Erases all that is due. A chat in which that fails is left to the next run, and holds up no other."""
    too_old = func.now() - timedelta(days=bin_days)
    old_chat, old_message = chats.c.deleted_at < too_old, chat_messages.c.deleted_at < too_old
    # A sub-agent's chat goes with the message that asked for it.
    old_chat &= chats.c.parent_id.is_(None)
    failed: list[int] = []
    while True:
        due = union_all(
            select(chats.c.id).where(old_chat, chats.c.id.not_in(failed)).limit(16),
            select(chat_messages.c.chat_id)
            .where(old_message, chat_messages.c.chat_id.not_in(failed))
            .limit(16),
        )
        next_chat = select(chats.c.id, old_chat.label("whole")).where(chats.c.id.in_(due)).limit(1)
        chat = None
        try:
            async with db.transaction() as conn:
                chat = (
                    await conn.execute(next_chat.with_for_update(key_share=True, skip_locked=True))
                ).first()
                if chat is None:
                    return
                erased = await _erase_messages(conn, chat.id, true() if chat.whole else old_message, batch)
                if chat.whole and erased < batch:
                    await erase_locked_chats(conn, [chat.id])
        except Exception:
            if chat is None:
                raise
            log.exception("purge_failed", chat_row=chat.id)
            metrics.ERASURES_FAILED.labels("bin").inc()
            failed.append(chat.id)


async def _erase_messages(conn: AsyncConnection, chat_id: int, which: ColumnElement[bool], most: int) -> int:
    doomed = select(chat_messages.c.id).where(chat_messages.c.chat_id == chat_id, which)
    # Newest first: a child is younger than its parent, and was hidden no later.
    newest = list(await conn.scalars(doomed.order_by(chat_messages.c.id.desc()).limit(most)))
    is_doomed = chat_messages.c.id.in_(newest)
    children = select(chats.c.id).where(chats.c.parent_id == chat_id, chats.c.parent_message_id.in_(newest))
    if child_ids := (await conn.scalars(children)).all():
        await erase_locked_chats(conn, child_ids)
    await unindex_messages(conn, is_doomed)
    await erase_quotes(conn, is_doomed)
    async with removing_orphaned_attachments(conn, [chat_id], is_doomed):
        deleted = await conn.execute(delete(chat_messages).where(is_doomed))
    await erase_copies(conn, chat_id)
    return deleted.rowcount
