"""Finds the place in a chat's tree that a client's own list of messages leads to."""

from collections.abc import Sequence

from sqlalchemy import Integer, func, literal, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow
from shared.db.tables import chat_messages, chats

# How many of a list's newest questions are compared with the tree.
QUESTIONS_COMPARED = 16


async def question_by_texts(conn: AsyncConnection, chat: ChatRow, texts: Sequence[str]) -> int | None:
    """Finds these questions, newest first, near the end of the active path, and gives the newest one's id."""
    message = chat_messages.c
    columns = (message.id, message.parent_id, message.role, message.content)
    leaf = select(*columns, literal(0).label("questions_below")).where(message.id == chat.leaf_id)
    path = leaf.cte(recursive=True)
    path = path.union_all(
        select(*columns, path.c.questions_below + (path.c.role == "user").cast(Integer)).where(
            message.id == path.c.parent_id, path.c.questions_below < QUESTIONS_COMPARED
        )
    )
    query = select(path.c.id, path.c.content).where(path.c.role == "user").order_by(path.c.id.desc())
    stored = (await conn.execute(query)).all()
    for place, question in enumerate(stored):
        if all(text == each.content for text, each in zip(texts, stored[place:], strict=False)):
            return int(question.id)
    return None


async def end_of_answer(conn: AsyncConnection, question_id: int) -> int:
    """Gives the last message of the question's active answer, or the question itself if it has none."""
    first = chat_messages.alias()
    query = select(func.max(chat_messages.c.id)).where(
        chat_messages.c.session_id == first.c.session_id,
        first.c.parent_id == question_id,
        first.c.is_active,
        first.c.role == "assistant",
    )
    return await conn.scalar(query) or question_id


async def root_of(conn: AsyncConnection, chat: ChatRow) -> int:
    message = chat_messages.c
    query = select(message.id).where(message.chat_id == chat.id, message.parent_id.is_(None))
    return int((await conn.execute(query)).scalar_one())


async def note_kind_of_list(conn: AsyncConnection, chat: ChatRow, *, has_history: bool) -> bool:
    """Records whether this request's list has earlier questions, and tells whether that has changed."""
    changed = await conn.execute(
        update(chats)
        .where(chats.c.id == chat.id, chats.c.list_had_history != has_history)
        .values(list_had_history=has_history)
    )
    return bool(changed.rowcount)
