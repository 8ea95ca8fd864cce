"""Finds which messages of an imported chat are stored already, so that a newer export adds only the rest.

Stored messages have ids of their own, so a message is recognised by its parent, its time and its text.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from datetime import datetime

from sqlalchemy import LargeBinary, func, literal_column, select
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.portability.importing.rows import Columns, StoredTree
from agent_worker.portability.layout import ChatRecord, MessageRecord
from shared.db.columns import Json
from shared.db.tables import chat_messages

_message = chat_messages.c
# A tool's result is known by its call, since purging a note rewrites its text. The line ends that
# separate an answer's rounds are left out, since they depend on the branches around them.
_TEXT = func.coalesce(_message.tool_call_id, func.btrim(_message.content, "\n"))
_STORED = select(
    *_message["id", "parent_id", "session_id", "role", "agent", "is_active"],
    *_message["created_at", "deleted_at", "deleted_with"],
    ((_message.status == "aborted") & _message.turn_id.is_(None)).label("is_cut_short"),
    func.sha256(func.convert_to(_TEXT, "UTF8"), type_=LargeBinary).label("digest"),
    func.jsonb_path_query_array(_message.tool_calls, literal_column("'$[*].id'"), type_=Json).label(
        "call_ids"
    ),
).order_by(_message.id)


async def match_stored(conn: AsyncConnection, chat_id: int, chat: ChatRecord) -> StoredTree:
    rows = [row._asdict() for row in await conn.execute(_STORED.where(_message.chat_id == chat_id))]
    stored_children: dict[int, list[Columns]] = defaultdict(list)
    for row in rows:
        stored_children[row["parent_id"]].append(row)
    given_children: dict[str | None, list[MessageRecord]] = defaultdict(list)
    for message in chat.messages:
        given_children[message.parent_id].append(message)

    matched = {chat.messages[0].id: rows[0]} if rows else {}
    for parent in chat.messages:
        if stored := matched.get(parent.id):
            matched |= _match_versions(given_children[parent.id], stored_children[stored["id"]], parent)
    return StoredTree(rows, matched)


def _match_versions(
    given: list[MessageRecord], stored: list[Columns], parent: MessageRecord
) -> dict[str, Columns]:
    """Pairs the children of one message: by time and text, then by time, then by text.

    A vendor may word a citation differently in a later export, or give no time at all.
    """
    keys: list[Callable[[datetime, bytes], Hashable]] = [
        lambda time, digest: (time, digest),
        # A message without a time has been given its parent's, which tells nothing.
        lambda time, digest: time if time != parent.created_at else None,
        lambda time, digest: digest,
    ]
    digests = {message.id: _digest(message) for message in given}
    matched: dict[str, Columns] = {}
    for key_of in keys:
        taken = {row["id"] for row in matched.values()}
        free: dict[Hashable, deque[Columns]] = defaultdict(deque)
        for row in stored:
            if row["id"] not in taken and (key := key_of(row["created_at"], row["digest"])):
                free[row["role"], key].append(row)
        for message in given:
            if message.id not in matched:
                rows = free[message.role, key_of(message.created_at, digests[message.id])]
                if found := next((row for row in rows if _has_the_calls_of(row, message)), None):
                    rows.remove(found)
                    matched[message.id] = found
    return matched


def _digest(message: MessageRecord) -> bytes:
    return hashlib.sha256((message.tool_call_id or message.content.strip("\n")).encode()).digest()


def _has_the_calls_of(row: Columns, message: MessageRecord) -> bool:
    """Whether the stored row has all of the imported message's tool calls, and so can take their results."""
    return {call.id for call in message.tool_calls or ()} <= set(row["call_ids"] or ())
