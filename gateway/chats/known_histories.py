"""Reads the stored turns and messages that a client's history refers to. Questions are found by hash."""

from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID, uuid4

import msgspec
from sqlalchemy import ARRAY, Text, Uuid, all_, any_, func, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Message
from shared.chats.columns import from_columns
from shared.chats.tree import walk_up
from shared.chats.views import WaitingCall
from shared.db.engine import Database
from shared.db.tables import chat_messages, chats, turns
from shared.errors import TooLarge
from shared.settings.limits import Limits
from shared.sizes import readable_size
from shared.turns.calls import Wait

# Many of a user's chats may begin with the same words. Only so many of the newest are looked at.
_CANDIDATES = 64

_message = chat_messages.c


@dataclass(slots=True, kw_only=True)
class KnownTurn:
    """A stored turn that answered one of a history's questions."""

    id: UUID
    chat_id: UUID
    session_id: UUID
    above_question_id: int
    instructions_digest: str
    waits: list[Wait]
    waiting_for: list[WaitingCall] | None
    # These are None until it has ended.
    answer_id: int | None
    answer: str | None
    # With an `output_schema`, the answer as a checked value.
    output: Any
    is_in_deleted_chat: bool
    has_kept_answer: bool

    @property
    def is_remembered(self) -> bool:
        """Whether a history can continue from this turn's answer."""
        return self.has_kept_answer and not self.is_in_deleted_chat

    @property
    def awaited(self) -> set[str]:
        """The ids of the calls that it is waiting for."""
        return set() if self.is_in_deleted_chat else {call.id for call in self.waiting_for or ()}


@dataclass(slots=True)
class KnownTurns:
    turns: list[KnownTurn]
    # Whether there may be older ones.
    has_more: bool


@dataclass(slots=True)
class EndedTurn:
    chat_uid: UUID
    answer_id: int
    answer_uid: UUID
    # What its protocol has kept of its last request.
    echo: dict[str, Any] | None


async def turns_for(db: Database, user_id: str, digest: str | None) -> KnownTurns:
    """Returns the newest turns for the question with this digest, deleted ones too."""
    known = await db.call("SELECT turns_for_question_v1($1, $2, $3)", user_id, digest, _CANDIDATES)
    return msgspec.convert(known, KnownTurns)


async def find_ended_turn(db: Database, user_id: str, turn_id: UUID, waits: int) -> EndedTurn | None:
    """Finds a turn of this user that has ended after so many waits, and whose answer is stored."""
    ended = await db.call("SELECT find_ended_turn_v1($1, $2, $3)", user_id, turn_id, waits)
    return msgspec.convert(ended, EndedTurn) if ended else None


async def has_other_results(conn: AsyncConnection, chat_id: UUID, call_ids: list[str]) -> bool:
    """Tells whether the chat holds the result of any tool call other than these."""
    chat = select(chats.c.id).where(chats.c.uid == chat_id).scalar_subquery()
    others = select(_message.id).where(
        _message.chat_id == chat,
        _message.role == "tool",
        _message.tool_call_id != all_(literal(call_ids, ARRAY(Text))),
    )
    return await conn.scalar(others.limit(1)) is not None


async def parent_of(conn: AsyncConnection, question_id: UUID) -> int:
    parent: int = (
        await conn.execute(select(_message.parent_id).where(_message.uid == question_id))
    ).scalar_one()
    return parent


async def question_in(conn: AsyncConnection, chat_id: int, digest: str | None) -> int | None:
    same = select(func.max(_message.id)).where(_message.client_id == digest, _message.chat_id == chat_id)
    newest: int | None = await conn.scalar(same.where(_message.deleted_at.is_(None)))
    return newest


async def rounds_of(
    conn: AsyncConnection, user_id: str, turn_ids: set[UUID], limits: Limits
) -> dict[UUID, list[Message]]:
    """Returns the assistant messages of the user's turns among these, except ephemeral and deleted ones."""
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
        most = readable_size(limits.max_body_bytes)
        message = f"The answers that a request refers to may have {most}. Send fewer."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_BODY_BYTES")
    found: dict[UUID, list[Message]] = {}
    for row in (await conn.execute(rounds.order_by(_message.id))).mappings():
        found.setdefault(row["of_turn"], []).append(from_columns(row))
    return found


async def copy_of_path(conn: AsyncConnection, message_id: int, most: int) -> list[Message]:
    """Returns copies of this message and at most `most` ancestors, oldest first, without rolled-back ones."""
    rows = await conn.execute(
        select(chat_messages).where(walk_up(message_id, max_steps=most)).order_by(_message.id)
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
