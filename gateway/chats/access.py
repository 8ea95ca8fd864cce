"""Finds a chat or a message that the caller owns and that is not deleted, and optionally locks the chat."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

import structlog
from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Attachment, Role
from shared.db.rows import from_row
from shared.db.tables import chat_messages, chats, turns
from shared.errors import ChatBusy, NotFound
from shared.turns.state import IS_UNDER_WAY

# A subquery for a statement that selects from `chats`.
LIVE_TURN_ID = select(turns.c.id).where(turns.c.chat_id == chats.c.id, IS_UNDER_WAY).scalar_subquery()


@dataclass(slots=True)
class ChatRow:
    id: int
    uid: UUID
    title: str | None
    leaf_id: int
    updated_at: datetime
    private: bool
    deleted: bool


@dataclass(slots=True)
class SessionHead:
    """The first message of a session, which is a question or all the messages of one answer."""

    id: int
    parent_id: int | None
    role: Role
    is_active: bool
    deleted_with: int | None
    attachments: list[Attachment] | None


async def own_chat(
    conn: AsyncConnection, user_id: str, uid: UUID, *, lock: bool = False, in_bin: bool = False
) -> ChatRow:
    if chat := await _find(conn, user_id, chats.c.uid == uid, lock, in_bin):
        return chat
    raise NotFound("chat")


async def chat_by_key(conn: AsyncConnection, user_id: str, key: str) -> ChatRow | None:
    return await _find(conn, user_id, chats.c.key == key, lock=False, in_bin=False)


async def own_session(
    conn: AsyncConnection, user_id: str, message_uid: UUID, *, lock: bool = False, in_bin: bool = False
) -> tuple[ChatRow, SessionHead]:
    """Returns the chat of the user's message, and the first message of that message's session."""
    named = chat_messages.alias()
    chat_id = select(named.c.chat_id).where(named.c.uid == message_uid).scalar_subquery()
    session_id = select(named.c.session_id).where(named.c.uid == message_uid).scalar_subquery()
    first = select(*chat_messages.c["id", "parent_id", "role", "is_active", "deleted_with", "attachments"])
    first = first.where(chat_messages.c.session_id == session_id).order_by(chat_messages.c.id).limit(1)
    chat = await _find(conn, user_id, chats.c.id == chat_id, lock, in_bin=False)
    if chat and (row := (await conn.execute(first)).first()) and (in_bin or row.deleted_with is None):
        return chat, from_row(row, SessionHead)
    raise NotFound("message")


async def leaf_uid(conn: AsyncConnection, chat: ChatRow) -> UUID:
    leaf = await conn.execute(select(chat_messages.c.uid).where(chat_messages.c.id == chat.leaf_id))
    uid: UUID = leaf.scalar_one()
    return uid


async def live_turn_id(conn: AsyncConnection, chat: ChatRow) -> UUID | None:
    turn_id: UUID | None = await conn.scalar(select(LIVE_TURN_ID).where(chats.c.id == chat.id))
    return turn_id


async def require_idle(conn: AsyncConnection, chat: ChatRow) -> None:
    if turn_id := await live_turn_id(conn, chat):
        raise ChatBusy(turn_id)


async def _find(
    conn: AsyncConnection, user_id: str, which: ColumnElement[bool], lock: bool, in_bin: bool
) -> ChatRow | None:
    query = select(
        *chats.c["id", "uid", "title", "leaf_id", "updated_at", "private"],
        chats.c.deleted_at.is_not(None).label("deleted"),
    )
    query = query.where(which, chats.c.user_id == user_id)
    if lock:
        # A sub-agent's chat can be read, but changes only with its parent.
        query = query.where(chats.c.parent_id.is_(None))
    if not in_bin:
        query = query.where(chats.c.deleted_at.is_(None))
    row = (await conn.execute(query.with_for_update(key_share=True) if lock else query)).first()
    if row is None:
        return None
    structlog.contextvars.bind_contextvars(chat_id=row.uid)
    return from_row(row, ChatRow)
