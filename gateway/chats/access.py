"""The one way from an id to a row: it applies the owner and `deleted_at` filters, and takes the lock."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

import structlog
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row
from shared.errors import Conflict, NotFound
from shared.messages import Role
from shared.turns.lock import IS_LIVE

LIVE_TURN_ID = f"(SELECT id FROM turns WHERE chat_id = c.id AND {IS_LIVE})"

_CHAT_BY = {
    "uid": "uid = :value",
    "key": "key = :value",
    "message": "id = (SELECT chat_id FROM chat_messages WHERE uid = :value)",
}
_CHAT = {
    (by, lock, in_bin): text(f"""
        SELECT id, uid, title, leaf_id, deleted_at IS NOT NULL AS deleted FROM chats
        WHERE {condition} AND user_id = :user_id {"" if in_bin else "AND deleted_at IS NULL"}
        {"FOR NO KEY UPDATE" if lock else ""}
    """)
    for by, condition in _CHAT_BY.items()
    for lock in (False, True)
    for in_bin in (False, True)
}
_SESSION = text("""
    SELECT head.id, head.parent_id, head.role, head.is_active, head.deleted_with
    FROM chat_messages m, LATERAL (
        SELECT * FROM chat_messages WHERE session_id = m.session_id ORDER BY id LIMIT 1
    ) head
    WHERE m.uid = :uid
""")
_LIVE_TURN = text(f"SELECT {LIVE_TURN_ID} FROM chats c WHERE c.id = :chat_id")
_UID = text("SELECT uid FROM chat_messages WHERE id = :id")
_LOCK_USER = text("SELECT pg_advisory_xact_lock(hashtextextended('turns of ' || :user_id, 0))")


@dataclass(slots=True)
class ChatRow:
    id: int
    uid: UUID
    title: str | None
    leaf_id: int
    deleted: bool = False


@dataclass(slots=True)
class Session:
    """A session, as its first message."""

    id: int
    parent_id: int | None
    role: Role
    is_active: bool
    deleted_with: int | None


class ChatBusy(Conflict):
    def __init__(self, turn_id: UUID) -> None:
        message = "This chat is still answering. Wait for that turn to end, or abort it."
        super().__init__("chat_busy", message, turn_id=str(turn_id))
        self.turn_id = turn_id


async def lock_user(conn: AsyncConnection, user_id: str) -> None:
    """Makes a user's limits and keys hold across gateways. Take it before a chat's lock."""
    await conn.execute(_LOCK_USER, {"user_id": user_id})


async def own_chat(
    conn: AsyncConnection, user_id: str, uid: UUID, *, lock: bool = False, in_bin: bool = False
) -> ChatRow:
    if chat := await _find(conn, user_id, "uid", uid, lock, in_bin):
        return chat
    raise NotFound("chat")


async def chat_by_key(conn: AsyncConnection, user_id: str, key: str, *, lock: bool = False) -> ChatRow | None:
    return await _find(conn, user_id, "key", key, lock, in_bin=False)


async def own_session(
    conn: AsyncConnection, user_id: str, message_uid: UUID, *, lock: bool = False, in_bin: bool = False
) -> tuple[ChatRow, Session]:
    """The session that holds this message. It is read after the lock, so it is current."""
    chat = await _find(conn, user_id, "message", message_uid, lock, in_bin=False)
    if chat and (row := (await conn.execute(_SESSION, {"uid": message_uid})).first()):
        session = from_row(row, Session)
        if in_bin or session.deleted_with is None:
            return chat, session
    raise NotFound("message")


async def leaf_uid(conn: AsyncConnection, chat: ChatRow) -> UUID:
    uid: UUID = await conn.scalar(_UID, {"id": chat.leaf_id})
    return uid


async def live_turn_id(conn: AsyncConnection, chat: ChatRow) -> UUID | None:
    turn_id: UUID | None = await conn.scalar(_LIVE_TURN, {"chat_id": chat.id})
    return turn_id


async def require_idle(conn: AsyncConnection, chat: ChatRow) -> None:
    if turn_id := await live_turn_id(conn, chat):
        raise ChatBusy(turn_id)


async def _find(
    conn: AsyncConnection, user_id: str, by: str, value: Any, lock: bool, in_bin: bool
) -> ChatRow | None:
    row = (await conn.execute(_CHAT[by, lock, in_bin], {"user_id": user_id, "value": value})).first()
    if row is None:
        return None
    structlog.contextvars.bind_contextvars(chat_id=row.uid)
    return from_row(row, ChatRow)
