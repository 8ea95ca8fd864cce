"""Chats as wholes: making, listing, renaming and binning them."""

import re
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID, uuid4

from sqlalchemy import func, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import LIVE_TURN_ID, ChatRow
from gateway.chats.keys import stored_key
from gateway.paging import Page, decode_cursor, encode_cursor
from shared.db.rows import from_row
from shared.db.tables import chat_messages, chats
from shared.errors import Conflict, NotFound
from shared.ledger import USAGE_SUMS
from shared.messages import MemoryUse, Usage

_TITLE_LENGTH = 60

_CREATE = text("""
    WITH chat AS (
        INSERT INTO chats (uid, user_id, key, title, leaf_id)
        VALUES (:uid, :user_id, :key, :title, nextval('chat_messages_id_seq'))
        RETURNING id, leaf_id
    )
    INSERT INTO chat_messages (id, chat_id, uid, session_id, role, content)
    SELECT leaf_id, id, gen_random_uuid(), gen_random_uuid(), 'system', :system FROM chat
    RETURNING chat_id, id
""")
_SHOW = f"""
    SELECT c.uid AS id, c.title, c.key, c.memory, c.created_at, c.updated_at, c.deleted_at,
        {LIVE_TURN_ID} AS live_turn_id,
        (SELECT to_jsonb(sums) FROM (SELECT {USAGE_SUMS} FROM ledger WHERE chat_uid = c.uid) sums) AS usage
    FROM chats c
"""
_ONE = text(f"{_SHOW} WHERE c.id = :id")
_MATCHES = """(c.title ILIKE :{0} OR (
    SELECT true FROM chat_messages
    WHERE chat_id = c.id AND role IN ('user', 'assistant') AND deleted_at IS NULL AND content ILIKE :{0}
    LIMIT 1
))"""
_RENAME = text("UPDATE chats SET title = :title WHERE id = :id")
_DELETE = text("UPDATE chats SET deleted_at = statement_timestamp() WHERE id = :id")
# Its key may have gone to a new chat meanwhile.
_RESTORE = text("""
    UPDATE chats c SET deleted_at = NULL, key = (
        SELECT c.key
        WHERE NOT EXISTS (SELECT FROM chats WHERE user_id = c.user_id AND key = c.key AND deleted_at IS NULL)
    )
    WHERE id = :id AND deleted_at > statement_timestamp() - :bin_days * interval '1 day'
""")


@dataclass(slots=True)
class Chat:
    id: UUID
    title: str | None
    key: str | None
    live_turn_id: UUID | None
    usage: Usage
    memory: MemoryUse | None
    created_at: datetime
    updated_at: datetime
    deleted_at: datetime | None


def title_from(message: str) -> str:
    words = " ".join(message.lstrip()[: 4 * _TITLE_LENGTH].split())
    return words if len(words) <= _TITLE_LENGTH else words[: _TITLE_LENGTH - 1].rstrip() + "…"


async def create_chat(
    conn: AsyncConnection, user_id: str, *, title: str | None = None, system: str = "", key: str | None = None
) -> ChatRow:
    values = {"uid": (uid := uuid4()), "user_id": user_id, "key": key, "title": title, "system": system}
    chat_id, root_id = (await conn.execute(_CREATE, values)).one()
    return ChatRow(chat_id, uid, title, leaf_id=root_id)


async def show_chat(conn: AsyncConnection, chat: ChatRow) -> Chat:
    if (row := (await conn.execute(_ONE, {"id": chat.id})).first()) is None:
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
    conditions = ["c.user_id = :user_id", f"c.deleted_at IS {'NOT NULL' if deleted else 'NULL'}"]
    values: dict[str, object] = {"user_id": user_id, "limit": limit + 1}
    for number, word in enumerate(set((search or "").split())):
        conditions.append(_MATCHES.format(f"word{number}"))
        values[f"word{number}"] = "%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%"
    if key is not None:
        conditions.append("c.key = :key")
        values["key"] = stored_key(key)
    if cursor:
        conditions.append("(c.updated_at, c.uid) < (:before, :before_uid)")
        values["before"], values["before_uid"] = decode_cursor(cursor, tuple[datetime, UUID])
    query = f"{_SHOW} WHERE {' AND '.join(conditions)} ORDER BY c.updated_at DESC, c.uid DESC LIMIT :limit"
    found = [from_row(row, Chat) for row in (await conn.execute(text(query), values)).all()]
    if len(found) <= limit:
        return Page(found)
    last = found[limit - 1]
    return Page(found[:limit], encode_cursor((last.updated_at, last.id)))


async def rename_chat(conn: AsyncConnection, chat: ChatRow, title: str) -> None:
    await conn.execute(_RENAME, {"id": chat.id, "title": title})


async def give_title(conn: AsyncConnection, chat: ChatRow, title: str) -> None:
    """Sets a title that the user chose, which stays whatever becomes of the messages."""
    await conn.execute(update(chats).where(chats.c.id == chat.id).values(title=title, title_is_given=True))


async def remake_title(conn: AsyncConnection, chat: ChatRow, parent_id: int | None) -> None:
    """Names the chat after its oldest question that is not deleted, if the first questions have changed."""
    message = chat_messages.c
    root = select(message.id).where(message.chat_id == chat.id, message.parent_id.is_(None))
    if parent_id != await conn.scalar(root):
        return
    oldest = select(func.min(message.id)).where(message.parent_id == parent_id, message.deleted_at.is_(None))
    question = await conn.scalar(select(message.content).where(message.id == oldest.scalar_subquery()))
    made = update(chats).where(chats.c.id == chat.id, ~chats.c.title_is_given)
    await conn.execute(made.values(title=question and title_from(question)))


async def delete_chat(conn: AsyncConnection, chat: ChatRow) -> None:
    await conn.execute(_DELETE, {"id": chat.id})


async def restore_chat(conn: AsyncConnection, chat: ChatRow, bin_days: float) -> None:
    if not chat.deleted:
        raise Conflict("not_deleted", "This chat is not in the bin.")
    if not (await conn.execute(_RESTORE, {"id": chat.id, "bin_days": bin_days})).rowcount:
        raise too_late(bin_days)


def too_late(bin_days: float) -> Conflict:
    return Conflict("too_late", f"What was deleted more than {bin_days:g} days ago cannot be restored.")
