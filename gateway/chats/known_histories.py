"""Finds in the tree the questions of a history, by their digests, and reads what the history refers to."""

from dataclasses import dataclass, replace
from uuid import UUID, uuid4

from sqlalchemy import ARRAY, BigInteger, Uuid, any_, bindparam, func, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row
from shared.db.tables import chat_messages, chats, turns
from shared.errors import TooLarge
from shared.messages import Message, TurnResult
from shared.messages.columns import from_columns
from shared.settings.limits import Limits

# Many of a user's chats may begin with the same words. Only so many of the newest are looked at.
_CANDIDATES = 64

_message = chat_messages.c
_asked = select(_message.id).where(_message.client_id == bindparam("digest"), _message.client_id.is_not(None))
_TURNS = (
    select(turns.c.id)
    .join(chats, chats.c.id == turns.c.chat_id)
    .where(
        turns.c.question_id.in_(_asked.order_by(_message.chat_id.desc()).limit(_CANDIDATES).correlate(None))
    )
    .where(turns.c.user_id == bindparam("user_id"), chats.c.deleted_at.is_(None))
    .order_by(turns.c.created_at.desc())
    .limit(_CANDIDATES)
)
_ANSWERS = (
    _TURNS.add_columns(chats.c.uid.label("chat_id"), *turns.c["answer_id", "session_id", "result"])
    .join(chat_messages, _message.id == turns.c.answer_id)
    .where(_message.deleted_at.is_(None), ~_message.rolled_back, ~turns.c.is_unstored)
)
_WAITING = _TURNS.add_columns(turns.c.waiting_for).where(turns.c.status == "waiting")


@dataclass(slots=True)
class KnownAnswer:
    chat_id: UUID
    answer_id: int
    session_id: UUID
    result: TurnResult


async def answers_to(conn: AsyncConnection, user_id: str, digest: str | None) -> list[KnownAnswer]:
    """Gives the answers to this question that the model remembers, newest first."""
    rows = await conn.execute(_ANSWERS, {"user_id": user_id, "digest": digest})
    return [from_row(row, KnownAnswer) for row in rows]


async def turn_waiting_on(
    conn: AsyncConnection, user_id: str, digest: str | None, call_ids: set[str]
) -> UUID | None:
    """Finds the newest turn that answers this question and waits for one of these calls."""
    rows = await conn.execute(_WAITING, {"user_id": user_id, "digest": digest})
    return next((row.id for row in rows if any(call["id"] in call_ids for call in row.waiting_for)), None)


async def question_in(conn: AsyncConnection, chat_id: int, digest: str | None) -> int | None:
    same = select(func.max(_message.id)).where(_message.client_id == digest, _message.chat_id == chat_id)
    newest: int | None = await conn.scalar(same.where(_message.deleted_at.is_(None)))
    return newest


async def rounds_of(
    conn: AsyncConnection, user_id: str, turn_ids: set[UUID], limits: Limits
) -> dict[UUID, list[Message]]:
    """Gives the model's messages in those of these turns that are the user's, stored and not deleted."""
    rounds = (
        select(turns.c.id.label("of_turn"), *_message["uid", "role", "content", "tool_calls"])
        .join_from(turns, chats, chats.c.id == turns.c.chat_id)
        .join(chat_messages, _message.session_id == turns.c.session_id)
        .where(turns.c.id == any_(literal(list(turn_ids), ARRAY(Uuid))), turns.c.user_id == user_id)
        .where(~turns.c.is_unstored, chats.c.deleted_at.is_(None), _message.deleted_at.is_(None))
        .where(_message.role == "assistant")
    )
    size = func.octet_length(func.concat(_message.content, _message.tool_calls))
    if (await conn.scalar(rounds.with_only_columns(func.sum(size))) or 0) > limits.max_body_bytes:
        message = (
            f"The answers that a request refers to may have {limits.max_body_bytes:,} bytes. Send fewer."
        )
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_BODY_BYTES")
    found: dict[UUID, list[Message]] = {}
    for row in (await conn.execute(rounds.order_by(_message.id))).mappings():
        found.setdefault(row["of_turn"], []).append(from_columns(row))
    return found


async def copy_of_path(conn: AsyncConnection, message_id: int, most: int) -> list[Message]:
    """Gives copies of what the model remembers from the root down to this message, or of the last so many."""
    path = select(literal(message_id, BigInteger).label("id"), literal(0).label("depth")).cte(recursive=True)
    parent = select(_message.parent_id).where(_message.id == path.c.id).scalar_subquery()
    path = path.union_all(select(parent, path.c.depth + 1).where(path.c.id.is_not(None), path.c.depth < most))
    rows = await conn.execute(
        select(chat_messages).where(_message.id.in_(select(path.c.id))).order_by(_message.id)
    )
    copies: list[Message] = []
    question_id = None
    for row in rows.mappings():
        if not row["rolled_back"]:
            copies.append(fresh_copy(from_columns(row)))
            question_id = row["id"] if row["role"] == "user" else None
        elif row["parent_id"] == question_id:
            # A question is forgotten with its answer.
            copies.pop()
    return copies


def fresh_copy(message: Message) -> Message:
    return replace(message, id=uuid4(), client_id=None)
