"""Where in a tree a new turn goes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, Session, own_chat, own_session
from gateway.chats.branches import root_is_fixed
from gateway.chats.store import create_chat, title_from
from gateway.turns.store import Turn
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
    return Spot(chat, question, below=session.parent_id)


async def for_regenerate(conn: AsyncConnection, user_id: str, message_id: UUID) -> Spot:
    chat, session = await _below_the_root(conn, user_id, message_id)
    return Spot(chat, None, below=session.id if session.role == "user" else session.parent_id)


async def _below_the_root(conn: AsyncConnection, user_id: str, message_id: UUID) -> tuple[ChatRow, Session]:
    chat, session = await own_session(conn, user_id, message_id, lock=True)
    if session.parent_id is None:
        raise root_is_fixed()
    return chat, session
