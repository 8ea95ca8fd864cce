"""Reads a chat's messages: its active path, its tree, one message's versions, its bin, or its held turns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from uuid import UUID

import msgspec
from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Integer,
    Uuid,
    any_,
    bindparam,
    column,
    func,
    literal,
    select,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, SessionHead, live_turn_id
from gateway.chats.client_ids import is_as_given
from gateway.chats.store import still_in_bin
from gateway.paging import Page, bad_cursor, decode_cursor, encode_cursor
from shared.chats import MemoryUse, MessageView
from shared.chats.tree import VIEWS, read_views, walk_up
from shared.chats.views import AttachmentView
from shared.db.columns import Json
from shared.db.rows import Row
from shared.db.tables import chat_messages, chats, turns
from shared.settings.base import MIB
from shared.turns.state import IS_HELD

PAGE_SIZE = 50
# A page also ends once it holds this much.
_PAGE_BYTES = 8 * MIB
_BYTES_PER_TOKEN = 4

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
    path = await read_views(conn, _BY_IDS, ids=await _page_of_path(conn, start, limit))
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
    """Reads a page of the deleted subtrees that can be restored now, each by its top message."""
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
    """Returns the queued sends, whose questions are not in the tree yet, in the order in which they start."""
    held = select(turns.c.id, turns.c.held_question).where(turns.c.chat_id == chat.id, IS_HELD)
    return [
        HeldTurn(
            id=turn.id,
            message=turn.held_question["content"],
            attachments=msgspec.convert(turn.held_question["attachments"] or [], list[AttachmentView]),
        )
        for turn in await conn.execute(held.order_by(turns.c.created_at))
    ]


async def memory_use(conn: AsyncConnection, chat: ChatRow, model: str, budget: int) -> MemoryUse:
    """Tells how much of this model's context window the active path takes.

    A worker measures that at the end of each turn, and what lies below the last measure is estimated from its
    size. `budget` serves if the model has given no answer on the path.
    """
    path = func.measure_path_v1(chat.leaf_id, budget * _BYTES_PER_TOKEN, model)
    top = (await conn.execute(select(path.table_valued(column("measure", Json), "bytes")))).one()
    measured = MemoryUse(**top.measure) if top.measure else MemoryUse(0, budget)
    return MemoryUse(min(measured.used + top.bytes // _BYTES_PER_TOKEN, measured.budget), measured.budget)


async def question_client_ids(conn: AsyncConnection, uids: list[UUID]) -> dict[UUID, str]:
    """Returns the ids that a client gave to these questions, less any that two of them share."""
    query = select(_message.uid, _message.client_id).where(_message.uid == any_(literal(uids, ARRAY(Uuid))))
    names = {uid: name for uid, name in await conn.execute(query) if name and is_as_given(name)}
    uses = Counter(names.values())
    return {uid: name for uid, name in names.items() if uses[name] == 1}


async def _page_of_path(conn: AsyncConnection, start: int | ColumnElement[int], limit: int) -> list[int]:
    """Returns a page's ids, with its oldest session whole, and one id more to tell whether any are left."""
    newest = select(_message.id, _message.session_id, _BYTES).where(walk_up(start, max_steps=limit - 1))
    if not (page := _within_page_bytes((await conn.execute(newest.order_by(_message.id.desc()))).all())):
        return []
    oldest = page[-1]
    above = select(_message.parent_id).where(
        _message.session_id == oldest.session_id, _message.id <= oldest.id
    )
    return [*(row.id for row in page), *filter(None, await conn.scalars(above))]


def _within_page_bytes(rows: Sequence[Row]) -> list[Row]:
    bytes_before = accumulate((row.bytes for row in rows), initial=0)
    return [row for row, size in zip(rows, bytes_before, strict=False) if size < _PAGE_BYTES]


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
    ids = [row.id for row in _within_page_bytes(rows[:limit])]
    messages = await read_views(conn, _BY_IDS, ids=ids)
    return Page(messages, encode_cursor(messages[-1].id) if messages and len(ids) < len(rows) else None)


async def _row_at(conn: AsyncConnection, chat: ChatRow, cursor: str) -> int:
    named = _message.chat_id == chat.id, _message.uid == decode_cursor(cursor, UUID)
    row_id: int | None = await conn.scalar(select(_message.id).where(*named))
    if row_id is None:
        raise bad_cursor()
    return row_id
