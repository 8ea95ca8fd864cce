"""Where in a tree a new turn goes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, Session, own_chat, own_session
from gateway.chats.branches import root_is_fixed
from gateway.chats.store import create_chat, title_from
from gateway.turns.store import Turn
from shared.db.tables import chat_messages, turns
from shared.errors import Invalid
from shared.tree import NewMessage


@dataclass(slots=True)
class Spot:
    """In a chat that is locked."""

    chat: ChatRow
    # None to answer `below` once more.
    question: NewMessage | None
    # The message to branch at. None to go on from the leaf.
    below: int | None = None
    # What the caller takes the leaf to be.
    expected_leaf: UUID | None = None
    in_new_chat: bool = False
    # The question or answer of which the turn makes a new version.
    replaces: int | None = None


# Runs in the accepting transaction, under the user's lock. What it writes is undone if the turn is refused.
# It gives a turn instead if the tree shows that the request repeats the one that started that turn.
FindSpot = Callable[[AsyncConnection], Awaitable[Spot | Turn]]


async def for_send(
    conn: AsyncConnection, user_id: str, question: NewMessage, chat_id: UUID | None, parent_id: UUID | None
) -> Spot:
    if chat_id:
        return Spot(await own_chat(conn, user_id, chat_id, lock=True), question, expected_leaf=parent_id)
    if parent_id:
        raise Invalid("invalid_request", "`parent_id` needs the `chat_id` of its chat.")
    return Spot(
        await create_chat(conn, user_id, title=title_from(question.content)), question, in_new_chat=True
    )


async def for_edit(conn: AsyncConnection, user_id: str, message_id: UUID, question: NewMessage) -> Spot:
    chat, session = await _below_the_root(conn, user_id, message_id)
    if session.role != "user":
        raise Invalid("not_a_question", "Only a question can be edited. An answer can be regenerated.")
    question.editor_id = user_id
    return Spot(chat, question, below=session.parent_id, replaces=session.id)


async def for_regenerate(conn: AsyncConnection, user_id: str, message_id: UUID) -> Spot:
    chat, session = await _below_the_root(conn, user_id, message_id)
    question_id = session.id if session.role == "user" else session.parent_id
    return Spot(chat, None, below=question_id, replaces=session.id)


async def earlier_choice(conn: AsyncConnection, spot: Spot) -> tuple[str | None, dict[str, Any]]:
    """Gives the model and the params that a turn at this spot has, unless its request names others.

    The model is that of the answer which the turn replaces, or else of the last answer above it.
    Params are kept by a regeneration only.
    """
    message, start = chat_messages.c, spot.replaces or spot.below or spot.chat.leaf_id
    active_child = select(message.id).where(message.parent_id == start, message.is_active).correlate(None)
    parent = select(message.parent_id).where(message.id == start).correlate(None)
    query = (
        select(message.id, turns.c.model, turns.c.params)
        .join(turns, turns.c.id == message.turn_id)
        .where(message.id.in_([start, active_child.scalar_subquery(), parent.scalar_subquery()]))
        .order_by(message.id < start, message.id)
    )
    if not (answer := (await conn.execute(query)).first()):
        return None, {}
    is_regenerated = spot.question is None and answer.id >= start
    return answer.model, answer.params if is_regenerated else {}


async def _below_the_root(conn: AsyncConnection, user_id: str, message_id: UUID) -> tuple[ChatRow, Session]:
    chat, session = await own_session(conn, user_id, message_id, lock=True)
    if session.parent_id is None:
        raise root_is_fixed()
    return chat, session
