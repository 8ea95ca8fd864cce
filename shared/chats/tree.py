"""Reads a chat's messages as clients see them, adds new ones at the leaf, and walks up or down its tree."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import (
    CTE,
    BigInteger,
    ColumnElement,
    Select,
    any_,
    bindparam,
    case,
    cast,
    func,
    literal,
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

# The same table, for a subquery within a statement on it.
_other = chat_messages.alias("walked").c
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
    rating = func.jsonb_build_object(
        "rating", feedback.c.rating, "comment", feedback.c.comment, "share", feedback.c.share
    )
    ends_an_answer = (message.role == "assistant") & message.tool_calls.is_(None)
    return (
        select(
            message.uid.label("id"),
            select(other.uid).where(other.id == message.parent_id).label("parent_id"),
            *message["session_id", "turn_id", "role", "content", "reasoning", "model_id", "tool_calls"],
            *message["tool_call_id", "sources", "status", "error", "editor_id", "metadata"],
            *message["agent_version", "agent_source", "created_at", "deleted_at"],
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
    """Adds the messages as a chain below the chat's leaf, and returns the new leaf. Hold the chat's lock."""
    added = await conn.execute(_APPEND, {"in_chat": chat_id, "rows": to_rows(messages, **columns)})
    leaf_id: int = added.scalar_one()
    return leaf_id


def to_rows(messages: Sequence[Message], **columns: Any) -> list[dict[str, Any]]:
    """Makes the rows for `append_messages_v1`. By default each question and each answer is a session."""
    rows: list[dict[str, Any]] = []
    for message in messages:
        if not rows or "user" in (message.role, rows[-1]["role"]):
            session_id = uuid4()
        rows.append({"session_id": session_id} | to_columns(message) | columns)
    return rows


def walk_up(
    start: int | ColumnElement[int], *, max_steps: int | None = None, oldest: ColumnElement[int] | None = None
) -> ColumnElement[bool]:
    """Matches a message and its ancestors: up to the root, for `max_steps`, or down to the id `oldest`."""
    first = select(cast(start, BigInteger).label("id"), literal(0).label("steps"))
    path = first.cte(recursive=True)
    # Each walk looks up its next step in a subquery, since the planner might scan the table for a join.
    parent = select(_other.parent_id).where(_other.id == path.c.id).scalar_subquery()
    step = select(parent, path.c.steps + 1).where(path.c.id > (0 if oldest is None else oldest))
    return _is_in(path.union_all(step if max_steps is None else step.where(path.c.steps < max_steps)))


def walk_down(top: int | None, follow: Callable[[Any], ColumnElement[bool]]) -> ColumnElement[bool]:
    """Matches a message and what is below it, going only through the children whose columns pass `follow`."""
    tree = select(literal(top, BigInteger).label("id")).cte(recursive=True)
    children = select(_other.id).where(_other.parent_id == tree.c.id, follow(_other)).correlate(tree)
    return _is_in(
        tree.union_all(select(func.unnest(func.array(children.scalar_subquery()))).select_from(tree))
    )


def _is_in(walk: CTE) -> ColumnElement[bool]:
    return chat_messages.c.id == any_(func.array(select(walk.c.id).scalar_subquery()))
