"""Creates, lists, searches, names, deletes and restores chats."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from sqlalchemy import ColumnElement, Update, case, exists, func, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import LIVE_TURN_ID, ChatRow, own_chat
from gateway.chats.client_ids import storable_id
from gateway.paging import Page, decode_cursor, page_of
from shared.chats import MemoryUse, Usage
from shared.chats.columns import from_columns
from shared.chats.messages import title_for
from shared.db.columns import Json, Time
from shared.db.rows import from_row
from shared.db.tables import chat_messages, chats, ledger
from shared.errors import Conflict, NotFound
from shared.ledger import USAGE_COLUMNS

_usage = select(*USAGE_COLUMNS).where(ledger.c.chat_uid == chats.c.uid).correlate(chats).subquery("usage")
_SHOW = select(
    chats.c.uid.label("id"),
    *chats.c["title", "key", "private", "memory", "created_at", "updated_at", "deleted_at"],
    LIVE_TURN_ID.label("live_turn_id"),
    select(func.to_jsonb(_usage.table_valued(), type_=Json)).label("usage"),
)


@dataclass(slots=True)
class Chat:
    id: UUID
    title: str | None
    key: str | None
    """The name that a protocol's client gave the chat, such as AG-UI's `threadId`."""
    private: bool
    live_turn_id: UUID | None
    """The turn that is under way, if any."""
    usage: Usage
    memory: MemoryUse | None
    created_at: datetime
    updated_at: datetime
    deleted_at: datetime | None
    """Set while the chat is in the bin."""


async def create_chat(
    conn: AsyncConnection, user_id: str, system: str, agent: str | None, *, private: bool
) -> ChatRow:
    created = func.create_chat_v1(user_id, None, None, system, agent, private).table_valued("uid")
    return await own_chat(conn, user_id, (await conn.execute(select(created.c.uid))).scalar_one())


async def show_chat(conn: AsyncConnection, chat: ChatRow) -> Chat:
    if (row := (await conn.execute(_SHOW.where(chats.c.id == chat.id))).first()) is None:
        raise NotFound("chat")
    return from_row(row, Chat)


async def list_chats(
    conn: AsyncConnection,
    user_id: str,
    *,
    deleted: bool,
    search: str | None,
    key: str | None,
    limit: int,
    cursor: str | None,
) -> Page[Chat]:
    in_bin = chats.c.deleted_at.is_not(None)
    query = _SHOW.where(
        chats.c.user_id == user_id, chats.c.parent_id.is_(None), in_bin if deleted else ~in_bin
    )
    query = query.where(*map(_holds_word, set((search or "").split())))
    if key is not None:
        query = query.where(chats.c.key == storable_id(key))
    if cursor:
        query = query.where(
            tuple_(chats.c.updated_at, chats.c.uid) < decode_cursor(cursor, tuple[datetime, UUID])
        )
    rows = await conn.execute(query.order_by(chats.c.updated_at.desc(), chats.c.uid.desc()).limit(limit + 1))
    return page_of([from_row(row, Chat) for row in rows], limit, lambda chat: (chat.updated_at, chat.id))


async def give_title(conn: AsyncConnection, chat: ChatRow, title: str) -> None:
    """Sets a title that the user chose, which stays whatever becomes of the messages."""
    await conn.execute(_change(chat).values(title=title, title_is_given=True))


async def remake_title(conn: AsyncConnection, chat: ChatRow, parent_id: int | None) -> None:
    """Remakes a generated title if the versions of the first question changed (`parent_id` is the root)."""
    message = chat_messages.c
    root = select(message.id).where(message.chat_id == chat.id, message.parent_id.is_(None))
    if parent_id != await conn.scalar(root):
        return
    oldest = select(func.min(message.id)).where(message.parent_id == parent_id, message.deleted_at.is_(None))
    first = select(*message["uid", "role", "content", "attachments"]).where(
        message.id == oldest.scalar_subquery()
    )
    question = (await conn.execute(first)).mappings().first()
    await conn.execute(
        _change(chat)
        .where(~chats.c.title_is_given)
        .values(title=title_for(from_columns(question)) if question else None)
    )


async def delete_chat(conn: AsyncConnection, chat: ChatRow) -> None:
    await conn.execute(_change(chat).values(deleted_at=func.statement_timestamp()))
    await update_child_chats(conn, chat)


async def restore_chat(conn: AsyncConnection, chat: ChatRow, bin_days: float) -> None:
    """Takes a chat out of the bin. It loses its key if that has gone to a new chat meanwhile."""
    if not chat.deleted:
        raise Conflict("not_deleted", "This chat is not in the bin.")
    other = chats.alias().c
    taken = exists().where(
        other.user_id == chats.c.user_id, other.key == chats.c.key, other.deleted_at.is_(None)
    )
    restore = _change(chat).values(deleted_at=None, key=case((~taken, chats.c.key)))
    if not (await conn.execute(restore.where(still_in_bin(chats.c.deleted_at, bin_days)))).rowcount:
        raise too_late(bin_days)
    await update_child_chats(conn, chat)


async def update_child_chats(conn: AsyncConnection, chat: ChatRow) -> None:
    """Marks the chats of its sub-agents as deleted while this chat, or the message that asked, is deleted."""
    parent = chats.alias().c
    deleted_at = func.least(
        select(parent.deleted_at).where(parent.id == chat.id).scalar_subquery(),
        select(chat_messages.c.deleted_at)
        .where(chat_messages.c.id == chats.c.parent_message_id)
        .scalar_subquery(),
    )
    changed = update(chats).where(
        chats.c.parent_id == chat.id, chats.c.deleted_at.is_distinct_from(deleted_at)
    )
    await conn.execute(changed.values(deleted_at=deleted_at))


def still_in_bin(deleted_at: ColumnElement[datetime], bin_days: float) -> ColumnElement[bool]:
    return deleted_at > func.statement_timestamp(type_=Time) - timedelta(days=bin_days)


def too_late(bin_days: float) -> Conflict:
    return Conflict("too_late", f"What was deleted more than {bin_days:g} days ago cannot be restored.")


def _change(chat: ChatRow) -> Update:
    return update(chats).where(chats.c.id == chat.id)


def _holds_word(word: str) -> ColumnElement[bool]:
    pattern, message = "%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%", chat_messages.c
    visible = select(message.id).where(message.chat_id == chats.c.id, message.deleted_at.is_(None))
    matching = visible.where(message.role.in_(["user", "assistant"]), message.content.ilike(pattern))
    # Not EXISTS, for which the planner may search every user's messages at once.
    return chats.c.title.ilike(pattern) | matching.limit(1).scalar_subquery().is_not(None)
