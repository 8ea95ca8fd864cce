"""Empties the bin of what has been in it too long, in small transactions so that no chat is held up."""

from sqlalchemy import text

from shared.db.engine import Database

_EXPIRED = "deleted_at < now() - :bin_days * interval '1 day'"

_NEXT_CHAT = text(f"""
    SELECT id, coalesce({_EXPIRED}, false) AS whole FROM chats
    WHERE id = ANY (ARRAY(
        (SELECT id FROM chats WHERE {_EXPIRED} LIMIT 16)
        UNION ALL (SELECT chat_id FROM chat_messages WHERE {_EXPIRED} LIMIT 16)
    ))
    LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
""")
# Newest first: a child is younger than its parent, and was hidden no later.
_DELETE_MESSAGES = text(f"""
    DELETE FROM chat_messages WHERE id = ANY (ARRAY(
        SELECT id FROM chat_messages WHERE chat_id = :chat_id AND (:whole OR {_EXPIRED})
        ORDER BY id DESC LIMIT :batch
    ))
""")
_DELETE_CHAT = text("DELETE FROM chats WHERE id = :chat_id")


async def purge_bin(db: Database, bin_days: float, batch: int = 500) -> None:
    values = {"bin_days": bin_days, "batch": batch}
    while True:
        async with db.transaction() as conn:
            chat = (await conn.execute(_NEXT_CHAT, values)).first()
            if chat is None:
                return
            deleted = await conn.execute(
                _DELETE_MESSAGES, {**values, "chat_id": chat.id, "whole": chat.whole}
            )
            if chat.whole and deleted.rowcount < batch:
                await conn.execute(_DELETE_CHAT, {"chat_id": chat.id})
