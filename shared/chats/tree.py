"""Reads a chat's messages as clients see them, and adds new ones at the leaf."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import (
    ColumnElement,
    Select,
    bindparam,
    case,
    func,
    literal_column,
    select,
    true,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Message, MessageView
from shared.chats.columns import from_columns, to_columns
from shared.db.columns import Json
from shared.db.rows import from_row
from shared.db.tables import chat_messages, chats, feedback
from shared.notes.changes import changed_notes
from shared.settings.named_agents import DEFAULT_AGENT

_CONTEXT_PATH: ColumnElement[Any] = literal_column("""'$[*] ? (@.type == "context")'""")
# The text of a question's context.
_CONTEXT = func.jsonb_path_query_first(chat_messages.c.parts, _CONTEXT_PATH, type_=Json)["text"].astext.label(
    "context"
)


def _select_views() -> Select[*tuple[Any, ...]]:
    message, other = chat_messages.c, chat_messages.alias("other").c
    # A session is one version, so its first message says whether it is active and which version it is.
    first = select(*other["id", "parent_id", "is_active"]).where(other.session_id == message.session_id)
    head = first.order_by(other.id).limit(1).lateral("head")
    # A question is shared by its answers, so it is remembered if the active one is.
    active_answer = select(other.rolled_back).where(other.parent_id == message.id, other.is_active)
    forgotten = case((message.role == "user", active_answer.scalar_subquery()), else_=message.rolled_back)
    # A question that was asked in place of a deleted answer is a version of it, so roles are not told apart.
    version = select(
        func.jsonb_build_object(
            "index", 1 + func.count().filter(other.id < head.c.id), "count", 1 + func.count()
        )
    ).where(
        other.parent_id == head.c.parent_id,
        other.id != head.c.id,
        other.deleted_at.is_(None),
    )
    rating = func.jsonb_build_object("rating", feedback.c.rating, "comment", feedback.c.comment)
    ends_an_answer = (message.role == "assistant") & message.tool_calls.is_(None)
    return (
        select(
            message.uid.label("id"),
            select(other.uid).where(other.id == message.parent_id).label("parent_id"),
            *message["session_id", "turn_id", "role", "content", "reasoning", "model_id", "tool_calls"],
            *message["tool_call_id", "sources", "status", "error", "editor_id", "metadata"],
            *message["created_at", "deleted_at"],
            _CONTEXT,
            # The answers of the first release name no agent.
            func.coalesce(message.agent, case((message.turn_id.is_not(None), DEFAULT_AGENT))).label("agent"),
            func.coalesce(message.attachments, func.jsonb_build_array()).label("attachments"),
            changed_notes(case((ends_an_answer, message.turn_id))),
            select(rating).where(feedback.c.message_id == message.id).label("feedback"),
            head.c.is_active,
            forgotten.is_not(true()).label("in_memory"),
            version.label("version"),
        )
        .join_from(chat_messages, head, true())
        .order_by(message.id)
    )


# Add a `where` that picks the rows, and pass it to `read_views`.
VIEWS = _select_views()

_SESSION = (
    VIEWS.add_columns(*chat_messages.c["uid", "provider_state", "broken_calls", "results_shown"])
    .where(chat_messages.c.session_id == bindparam("session_id"))
    .offset(bindparam("skip"))
)
_NEW_LEAF = func.append_messages_v1(chats.c.id, chats.c.leaf_id, bindparam("rows", type_=Json))
_APPEND = (
    update(chats)
    .where(chats.c.id == bindparam("in_chat"))
    .values(leaf_id=_NEW_LEAF, updated_at=func.now())
    .returning(chats.c.leaf_id)
)


async def read_views(
    conn: AsyncConnection, query: Select[*tuple[Any, ...]], **values: object
) -> list[MessageView]:
    return [from_row(row, MessageView) for row in await conn.execute(query, values)]


async def read_session(
    conn: AsyncConnection, session_id: UUID, skip: int = 0
) -> list[tuple[Message, MessageView]]:
    """Gives a session's messages, each as the loop and as clients see it."""
    rows = await conn.execute(_SESSION, {"session_id": session_id, "skip": skip})
    return [(from_columns(row._asdict()), from_row(row, MessageView)) for row in rows]


async def append(conn: AsyncConnection, chat_id: int, messages: Sequence[Message], **columns: Any) -> int:
    """Adds the messages as a chain below the chat's leaf, and gives the new leaf.

    Each question is a session, and so is each answer, unless `columns` name one. The caller holds the
    chat's lock.
    """
    rows: list[dict[str, Any]] = []
    for message in messages:
        if not rows or "user" in (message.role, rows[-1]["role"]):
            session_id = uuid4()
        rows.append({"session_id": session_id} | to_columns(message) | columns)
    leaf_id: int = (await conn.execute(_APPEND, {"in_chat": chat_id, "rows": rows})).scalar_one()
    return leaf_id
