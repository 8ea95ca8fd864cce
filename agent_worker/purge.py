"""Erases chats and messages that were deleted long ago, in small transactions that block no chat."""

from datetime import timedelta

from sqlalchemy import delete, func, select, true, union_all

from shared.attachments import removing_orphaned_attachments
from shared.db.engine import Database
from shared.db.support_tables import erase_copies
from shared.db.tables import chat_messages, chats


async def purge_bin(db: Database, bin_days: float, batch: int = 500) -> None:
    too_old = func.now() - timedelta(days=bin_days)
    old_chat, old_message = chats.c.deleted_at < too_old, chat_messages.c.deleted_at < too_old
    due = union_all(
        select(chats.c.id).where(old_chat).limit(16),
        select(chat_messages.c.chat_id).where(old_message).limit(16),
    )
    next_chat = select(chats.c.id, old_chat.label("whole")).where(chats.c.id.in_(due)).limit(1)
    while True:
        async with db.transaction() as conn:
            chat = (await conn.execute(next_chat.with_for_update(key_share=True, skip_locked=True))).first()
            if chat is None:
                return
            doomed = select(chat_messages.c.id).where(
                chat_messages.c.chat_id == chat.id, true() if chat.whole else old_message
            )
            # Newest first: a child is younger than its parent, and was hidden no later.
            doomed = doomed.order_by(chat_messages.c.id.desc()).limit(batch)
            is_doomed = chat_messages.c.id.in_(doomed)
            async with removing_orphaned_attachments(conn, [chat.id], is_doomed):
                deleted = await conn.execute(delete(chat_messages).where(is_doomed))
            await erase_copies(conn, chat.id)
            if chat.whole and deleted.rowcount < batch:
                await conn.execute(delete(chats).where(chats.c.id == chat.id))
