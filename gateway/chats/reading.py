"""Views of a chat's tree."""

from dataclasses import dataclass
from itertools import accumulate
from uuid import UUID

from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, Session, live_turn_id
from gateway.paging import Page, bad_cursor, decode_cursor, encode_cursor
from shared.messages import Message
from shared.settings.base import MIB
from shared.tree import read_messages, select_messages

PAGE_SIZE = 50
# A page also ends once it holds this much.
_PAGE_BYTES = 8 * MIB
_BYTES = "octet_length(content) + coalesce(octet_length(reasoning), 0) + pg_column_size(metadata)"

# Up from `start`, on to the head of the last session, and one step more to tell whether a page is left.
_PATH = select_messages(
    "SELECT id FROM path",
    before=f"""
    WITH RECURSIVE path AS (
        SELECT id, parent_id, session_id, 1 AS steps, {_BYTES} AS bytes, false AS beyond FROM chat_messages
        WHERE id = coalesce(:start, (SELECT leaf_id FROM chats WHERE id = :chat_id))
        UNION ALL
        SELECT m.id, m.parent_id, m.session_id, steps + 1, bytes + {_BYTES},
            (steps >= :limit OR bytes >= {_PAGE_BYTES}) AND m.session_id <> path.session_id
        FROM path, LATERAL (SELECT * FROM chat_messages WHERE id = path.parent_id LIMIT 1) m
        WHERE NOT beyond
    )""",
)
_NEXT = f"""
    SELECT id, {_BYTES} AS bytes FROM chat_messages
    WHERE {{}} AND id > :after AND (:deleted OR deleted_at IS NULL) ORDER BY id LIMIT :limit + 1
"""
_NEXT_IN_CHAT = text(_NEXT.format("chat_id = :chat_id"))
_NEXT_VERSIONS = text(_NEXT.format("(id = :id OR parent_id = :parent_id AND role = :role)"))
_BY_IDS = select_messages("SELECT unnest(CAST(:ids AS bigint[]))")
_ROW = text("SELECT id FROM chat_messages WHERE chat_id = :chat_id AND uid = :uid")


@dataclass
class PathPage(Page[Message]):
    live_turn_id: UUID | None = None


async def active_path(
    conn: AsyncConnection, chat: ChatRow, limit: int = PAGE_SIZE, cursor: str | None = None
) -> PathPage:
    start = await _row_at(conn, chat, cursor) if cursor else None
    # The live turn first: if it ends in between, the reader replays an answer rather than missing one.
    live = await live_turn_id(conn, chat)
    path = await read_messages(conn, _PATH, chat_id=chat.id, start=start, limit=limit)
    # The oldest is the root, or the newest message of the next page.
    more = bool(path) and path[0].role != "system"
    items = [message for message in path[1:] if message.deleted_at is None]
    return PathPage(items, encode_cursor(path[0].id) if more else None, live)


async def whole_tree(
    conn: AsyncConnection, chat: ChatRow, *, deleted: bool, limit: int, cursor: str | None
) -> Page[Message]:
    return await _oldest_first(conn, chat, _NEXT_IN_CHAT, limit, cursor, chat_id=chat.id, deleted=deleted)


async def versions(
    conn: AsyncConnection, chat: ChatRow, session: Session, *, deleted: bool, limit: int, cursor: str | None
) -> Page[Message]:
    siblings = {"id": session.id, "parent_id": session.parent_id, "role": session.role}
    return await _oldest_first(conn, chat, _NEXT_VERSIONS, limit, cursor, **siblings, deleted=deleted)


async def _oldest_first(
    conn: AsyncConnection, chat: ChatRow, query: TextClause, limit: int, cursor: str | None, **values: object
) -> Page[Message]:
    after = await _row_at(conn, chat, cursor) if cursor else 0
    rows = (await conn.execute(query, {**values, "after": after, "limit": limit})).all()
    bytes_before = accumulate((row.bytes for row in rows), initial=0)
    ids = [row.id for row, size in zip(rows[:limit], bytes_before, strict=False) if size < _PAGE_BYTES]
    messages = await read_messages(conn, _BY_IDS, ids=ids)
    return Page(messages, encode_cursor(messages[-1].id) if messages and len(ids) < len(rows) else None)


async def _row_at(conn: AsyncConnection, chat: ChatRow, cursor: str) -> int:
    row_id: int | None = await conn.scalar(_ROW, {"chat_id": chat.id, "uid": decode_cursor(cursor, UUID)})
    if row_id is None:
        raise bad_cursor()
    return row_id
