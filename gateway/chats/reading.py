"""Reads a chat's messages: its active path, its tree, one message's versions, its bin, or its held turns."""

from dataclasses import dataclass
from itertools import accumulate
from uuid import UUID

import msgspec
from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Integer,
    Select,
    any_,
    bindparam,
    false,
    func,
    literal,
    select,
    true,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, SessionHead, live_turn_id
from gateway.chats.store import still_in_bin
from gateway.paging import Page, bad_cursor, decode_cursor, encode_cursor
from shared.chats import MessageView
from shared.chats.tree import VIEWS, read_views
from shared.chats.views import AttachmentView
from shared.db.tables import chat_messages, chats, turns
from shared.settings.base import MIB
from shared.turns.state import IS_HELD

PAGE_SIZE = 50
# A page also ends once it holds this much.
_PAGE_BYTES = 8 * MIB

_message = chat_messages.c
_BYTES = (
    func.octet_length(_message.content, type_=Integer)
    + func.coalesce(func.octet_length(_message.reasoning), 0)
    + func.pg_column_size(_message.metadata)
).label("bytes")
_BY_IDS = VIEWS.where(_message.id == any_(bindparam("ids", type_=ARRAY(BigInteger))))


@dataclass
class PathPage(Page[MessageView]):
    # Declared again, since pydantic does not fill in the type variable of a dataclass's base.
    items: list[MessageView]
    live_turn_id: UUID | None = None


async def active_path(
    conn: AsyncConnection, chat: ChatRow, limit: int = PAGE_SIZE, cursor: str | None = None
) -> PathPage:
    """Reads a page of the active path, from the leaf or the cursor upwards."""
    leaf = select(chats.c.leaf_id).where(chats.c.id == chat.id).scalar_subquery()
    start = await _row_at(conn, chat, cursor) if cursor else leaf
    # The live turn first: if it ends in between, the reader replays an answer rather than missing one.
    live = await live_turn_id(conn, chat)
    ids = await conn.scalars(_walk_up(start, limit))
    path = await read_views(conn, _BY_IDS, ids=ids.all())
    # The oldest is the root, or the newest message of the next page.
    more = bool(path) and path[0].role != "system"
    items = [message for message in path[1:] if message.deleted_at is None]
    return PathPage(items, encode_cursor(path[0].id) if more else None, live)


async def whole_tree(
    conn: AsyncConnection, chat: ChatRow, *, deleted: bool, limit: int, cursor: str | None
) -> Page[MessageView]:
    return await _oldest_first(conn, chat, _message.chat_id == chat.id, deleted, limit, cursor)


async def versions(
    conn: AsyncConnection,
    chat: ChatRow,
    session: SessionHead,
    *,
    deleted: bool,
    limit: int,
    cursor: str | None,
) -> Page[MessageView]:
    siblings = _message.parent_id == session.parent_id
    which = _message.id == session.id if session.parent_id is None else siblings
    return await _oldest_first(conn, chat, which, deleted, limit, cursor)


async def deleted_messages(
    conn: AsyncConnection, chat: ChatRow, bin_days: float, *, limit: int, cursor: str | None
) -> Page[MessageView]:
    """Reads the top message of each deletion that can be restored now."""
    parent = chat_messages.alias("parent").c
    parent_deleted_at = select(parent.deleted_at).where(parent.id == _message.parent_id).scalar_subquery()
    tops = (_message.chat_id == chat.id) & (_message.deleted_with == _message.id)
    which = tops & still_in_bin(_message.deleted_at, bin_days) & parent_deleted_at.is_(None)
    return await _oldest_first(conn, chat, which, True, limit, cursor)


@dataclass(slots=True)
class HeldTurn:
    id: UUID
    message: str
    attachments: list[AttachmentView]


async def held_turns(conn: AsyncConnection, chat: ChatRow) -> list[HeldTurn]:
    """Gives the queued sends, whose questions are not in the tree yet, in the order in which they start."""
    held = select(turns.c.id, turns.c.held_question).where(turns.c.chat_id == chat.id, IS_HELD)
    return [
        HeldTurn(
            id=turn.id,
            message=turn.held_question["content"],
            attachments=msgspec.convert(turn.held_question["attachments"] or [], list[AttachmentView]),
        )
        for turn in await conn.execute(held.order_by(turns.c.created_at))
    ]


def _walk_up(start: int | ColumnElement[int], limit: int) -> Select[int]:
    """Selects a page's ids, with its oldest session whole, and one id more to tell whether any are left."""
    one = select(*_message["id", "parent_id", "session_id"], _BYTES)
    first = one.add_columns(literal(1).label("steps"), false().label("beyond")).where(_message.id == start)
    path = first.cte("path", recursive=True)
    # The limit keeps the planner from making this a join, for which it might scan the table.
    up = one.where(_message.id == path.c.parent_id).correlate(path).limit(1).lateral()
    full = (path.c.steps >= limit) | (path.c.bytes >= _PAGE_BYTES)
    totals = path.c.bytes + up.c.bytes, path.c.steps + 1, full & (up.c.session_id != path.c.session_id)
    step = select(*up.c["id", "parent_id", "session_id"], *totals).join_from(path, up, true())
    return select(path.union_all(step.where(~path.c.beyond)).c.id)


async def _oldest_first(
    conn: AsyncConnection,
    chat: ChatRow,
    which: ColumnElement[bool],
    deleted: bool,
    limit: int,
    cursor: str | None,
) -> Page[MessageView]:
    after = await _row_at(conn, chat, cursor) if cursor else 0
    query = (
        select(_message.id, _BYTES).where(which, _message.id > after).order_by(_message.id).limit(limit + 1)
    )
    rows = (await conn.execute(query if deleted else query.where(_message.deleted_at.is_(None)))).all()
    bytes_before = accumulate((row.bytes for row in rows), initial=0)
    ids = [row.id for row, size in zip(rows[:limit], bytes_before, strict=False) if size < _PAGE_BYTES]
    messages = await read_views(conn, _BY_IDS, ids=ids)
    return Page(messages, encode_cursor(messages[-1].id) if messages and len(ids) < len(rows) else None)


async def _row_at(conn: AsyncConnection, chat: ChatRow, cursor: str) -> int:
    named = _message.chat_id == chat.id, _message.uid == decode_cursor(cursor, UUID)
    row_id: int | None = await conn.scalar(select(_message.id).where(*named))
    if row_id is None:
        raise bad_cursor()
    return row_id
