"""Matches a client's own list of messages, and its names for them, with a chat's tree."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, groupby
from operator import attrgetter
from uuid import UUID

from sqlalchemy import ARRAY, BigInteger, Integer, Uuid, any_, func, literal, select, union_all, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow
from gateway.chats.client_ids import is_as_given
from shared.chats import Attachment, Message, Role, Text
from shared.chats.columns import attachments_from
from shared.db.tables import chat_messages, chats, turns
from shared.errors import TooLarge
from shared.settings.limits import Limits
from shared.turns.state import IS_LIVE

# How many of a list's newest questions are compared with the tree.
QUESTIONS_COMPARED = 16


@dataclass(slots=True)
class Named:
    """A stored message that a client has named."""

    id: int
    uid: UUID
    parent_id: int
    content: str
    attachments: list[Attachment]
    on_path: bool

    def says_the_same_as(self, question: Message) -> bool:
        return (self.content, self.attachments) == (question.text, question.attachments)


def storable(messages: Sequence[Message], limits: Limits) -> list[Message]:
    """Shapes a list as the tree has it: one answer at most, and only below a question."""
    if len(messages) > (limit := limits.max_imported_messages):
        message = f"A chat may start from at most {limit:,} messages. Send only the newest."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_IMPORTED_MESSAGES")
    # A client's list still holds a question that was refused for its length.
    spoken = (
        each
        for each in messages
        if (each.text.strip() or each.attachments)
        and (each.role == "assistant" or len(each.text.encode()) <= limits.max_message_bytes)
    )
    history: list[Message] = []
    for role, group in groupby(dropwhile(lambda each: each.role != "user", spoken), attrgetter("role")):
        run = list(group)
        if role == "assistant":
            run = [Message(role, [Text("\n\n".join(each.text for each in run))], client_id=run[0].client_id)]
        history += run
    return history


async def find_named(
    conn: AsyncConnection, chat: ChatRow, name: str | None, roles: list[Role], content: str | None = None
) -> Named | None:
    """Finds a message by the id that its client gave it, or by our id of the message or of its session.

    The versions of a question share a client's id, so the one on the active path comes first.
    """
    if not name:
        return None
    message, named = chat_messages.c, chat_messages.alias().c
    ways = [select(named.id).where(named.client_id == name, named.chat_id == chat.id)]
    with suppress(ValueError):
        uid = UUID(name)
        ways.append(select(named.id).where((named.uid == uid) | (named.session_id == uid)))
        ways.append(
            select(turns.c.question_id).where(turns.c.chat_id == chat.id, IS_LIVE, turns.c.session_id == uid)
        )
    query = select(message.id).where(message.id.in_(union_all(*ways)), message.chat_id == chat.id)
    query = query.where(message.deleted_at.is_(None), message.role.in_(roles))
    ids = (await conn.scalars(query if content is None else query.where(message.content == content))).all()
    if not ids:
        return None
    path = select(literal(chat.leaf_id, BigInteger).label("id")).cte(recursive=True)
    parent = select(message.parent_id).where(message.id == path.c.id).scalar_subquery()
    path = path.union_all(select(parent).where(path.c.id > min(ids), path.c.id.not_in(ids)))
    on_path = await conn.scalar(select(path.c.id).where(path.c.id.in_(ids)))
    best = select(*message["id", "uid", "parent_id", "content", "attachments"]).where(
        message.id == (on_path or max(ids))
    )
    row = (await conn.execute(best)).one()
    return Named(
        row.id,
        row.uid,
        row.parent_id,
        row.content,
        attachments_from(row.attachments),
        on_path=on_path is not None,
    )


async def question_names(conn: AsyncConnection, uids: list[UUID]) -> dict[UUID, str]:
    """Gives the ids that a client gave to these questions, less any that two of them share."""
    message = chat_messages.c
    query = select(message.uid, message.client_id).where(message.uid == any_(literal(uids, ARRAY(Uuid))))
    names = {uid: name for uid, name in await conn.execute(query) if name and is_as_given(name)}
    uses = Counter(names.values())
    return {uid: name for uid, name in names.items() if uses[name] == 1}


async def newest_stored(conn: AsyncConnection, chat: ChatRow, questions: list[Message]) -> int | None:
    """Finds the newest of these questions that is stored, on any branch. A refused one is not stored."""
    for question in questions:
        if known := await find_named(conn, chat, question.client_id, ["user"], question.text):
            return known.id
    return await _question_by_texts(conn, chat, [question.text for question in questions])


async def _question_by_texts(conn: AsyncConnection, chat: ChatRow, texts: Sequence[str]) -> int | None:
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
