"""Where a dialect's request goes in the tree. Its client knows chats and messages by its own names."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import cast
from uuid import UUID

from sqlalchemy import func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, chat_by_key, leaf_uid, live_turn_id
from gateway.chats.branches import branch_at
from gateway.chats.keys import STANDING_CHAT, stored_key
from gateway.chats.store import create_chat, title_from
from gateway.dialects.bodies import SentMessage
from gateway.dialects.history import Said, import_history, storable
from gateway.dialects.lists import (
    QUESTIONS_COMPARED,
    end_of_answer,
    note_kind_of_list,
    question_by_texts,
    root_of,
)
from gateway.turns.limits import check_size, check_user
from gateway.turns.spots import Spot, for_edit, for_regenerate
from gateway.turns.store import Turn, own_turn
from shared.db.rows import Row
from shared.db.tables import chat_messages, turns
from shared.errors import NotFound
from shared.settings.limits import Limits
from shared.tree import NewMessage
from shared.turns.lock import IS_LIVE

# For so long after Stop, the same request is taken for a repeat even if the active path lacks its id.
_REPEAT_WINDOW = timedelta(seconds=10)

# The versions of a question share a client id, so the one on the active path comes first. The walk ends
# at it, and does not begin for a name that is new.
_NAMED = text(f"""
    WITH RECURSIVE named (id) AS (
        SELECT id FROM chat_messages
        WHERE id = ANY (ARRAY(
            SELECT id FROM chat_messages WHERE client_id = :client_id AND chat_id = :chat_id
            UNION ALL SELECT id FROM chat_messages WHERE uid = :uid
            UNION ALL SELECT id FROM chat_messages WHERE session_id = :uid
            UNION ALL SELECT question_id FROM turns
                WHERE chat_id = :chat_id AND {IS_LIVE} AND session_id = :uid
        )) AND chat_id = :chat_id AND deleted_at IS NULL AND role = ANY (:roles)
            AND content = coalesce(:content, content)
    ), path (id) AS (
        SELECT CAST(:leaf_id AS bigint)
        UNION ALL
        SELECT (SELECT parent_id FROM chat_messages WHERE id = path.id) FROM path
        WHERE id > (SELECT min(id) FROM named) AND id NOT IN (SELECT id FROM named)
    ), best AS (
        SELECT id, id IN (SELECT id FROM path) AS on_path FROM named ORDER BY 2 DESC, 1 DESC LIMIT 1
    )
    SELECT m.id, m.uid, m.parent_id, m.content, best.on_path
    FROM best, LATERAL (SELECT * FROM chat_messages WHERE id = best.id LIMIT 1) m
""")
_NEWEST_TURN = text("""
    SELECT id FROM turns t
    WHERE question_id = :id AND (SELECT deleted_at FROM chat_messages WHERE id = t.answer_id) IS NULL
    ORDER BY created_at DESC LIMIT 1
""")


@dataclass(slots=True)
class Asking:
    """A question to a named chat. Its methods are ways to find the spot."""

    user_id: str
    limits: Limits
    # None for the user's standing chat.
    chat_name: str | None
    text: str
    name: str | None = None
    # What came before the question in the client's list. None if the client keeps no list.
    earlier: Sequence[SentMessage] | None = None
    # Whether that list is all that the client shows. None if the client does not say.
    whole_list: bool | None = None

    async def send(self, conn: AsyncConnection) -> Spot | Turn:
        """A name that the active path has already is a repeat if the text is the same, and else an edit."""
        if not (chat := await self._chat(conn)):
            return await self._in_new_chat(conn)
        known = await _named(conn, chat, self.name, ["user"])
        # A client that counts its ids uses those of a branch that it has left once more.
        known = known if known and known.on_path else None
        if turn_id := await self._repeated_turn(conn, chat, known):
            return await own_turn(conn, self.user_id, turn_id)
        return await self._where_the_list_leads(conn, chat, edited=known)

    async def redo(self, conn: AsyncConnection, target: str | None) -> Spot:
        """Edit or regenerate the question of this name, on any branch. One that was refused is sent now."""
        if not (chat := await self._chat(conn)):
            return await self._in_new_chat(conn)
        if known := await _named(conn, chat, target, ["user"]):
            return await self._anew(conn, known)
        return await self._where_the_list_leads(conn, chat)

    async def _repeated_turn(self, conn: AsyncConnection, chat: ChatRow, known: Row | None) -> UUID | None:
        """Finds the turn that an earlier sending of this same request started."""
        if known and known.content == self.text:
            return cast(UUID | None, await conn.scalar(_NEWEST_TURN, {"id": known.id}))
        # A list that shows the question twice comes from a user who has asked again.
        if self.earlier is None or any(each.text() == self.text for each in self._earlier_questions()[:1]):
            return None
        # A hook takes its own Stop for a failure, and sends again: with no id, or after the user's next edit.
        question = chat_messages.c
        stopped_just_now = turns.c.abort_requested_at > func.now() - _REPEAT_WINDOW
        query = select(turns.c.id).where(
            turns.c.user_id == self.user_id,
            turns.c.created_at > func.now() - timedelta(seconds=self.limits.turn_seconds) - _REPEAT_WINDOW,
            turns.c.chat_id == chat.id,
            turns.c.answer_id.is_(None) | stopped_just_now,
            question.id == turns.c.question_id,
            question.deleted_at.is_(None),
            question.client_id.is_not_distinct_from(self._question().client_id),
            question.content == self.text,
        )
        return cast(UUID | None, await conn.scalar(query.order_by(turns.c.created_at.desc()).limit(1)))

    async def _where_the_list_leads(
        self, conn: AsyncConnection, chat: ChatRow, edited: Row | None = None
    ) -> Spot:
        """Places the question so that the model is given the conversation that the client shows."""
        questions = self._earlier_questions()
        if self.earlier is None:
            return Spot(chat, self._question())
        kind_changed = await note_kind_of_list(conn, chat, has_history=bool(questions))
        if not questions or self.whole_list is False:
            if edited:
                return await self._anew(conn, edited)
            # A lone question is a new start only from a client that otherwise sends more.
            was_cleared = kind_changed if self.whole_list is None else self.whole_list
            return await self._from_the_root(conn, chat) if was_cleared else Spot(chat, self._question())
        if not (previous := await _newest_stored(conn, chat, questions)):
            return await self._from_the_root(conn, chat)
        below = await end_of_answer(conn, previous)
        if edited and edited.parent_id == below:
            return await self._anew(conn, edited)
        return Spot(chat, self._question(), below=None if below == chat.leaf_id else below)

    def _earlier_questions(self) -> list[SentMessage]:
        """The list's last few questions before this one, newest first."""
        questions = (each for each in reversed(self.earlier or ()) if each.role == "user")
        return list(islice(questions, QUESTIONS_COMPARED))

    async def _chat(self, conn: AsyncConnection) -> ChatRow | None:
        return await chat_by_key(conn, self.user_id, chat_key(self.chat_name), lock=True)

    async def _anew(self, conn: AsyncConnection, known: Row) -> Spot:
        if known.content == self.text:
            return await for_regenerate(conn, self.user_id, known.uid)
        return await for_edit(conn, self.user_id, known.uid, self._question())

    async def _in_new_chat(self, conn: AsyncConnection) -> Spot:
        history = storable(self.earlier or (), self.limits)
        title = title_from(history[0].content if history else self.text)
        chat = await create_chat(conn, self.user_id, title=title, key=chat_key(self.chat_name))
        if history:
            await self._import(conn, chat, history, replaced=None)
            await note_kind_of_list(conn, chat, has_history=True)
        return Spot(chat, self._question(), in_new_chat=True)

    async def _from_the_root(self, conn: AsyncConnection, chat: ChatRow) -> Spot:
        """Starts a branch that holds the client's list alone. What the chat held stays as another version."""
        chat.leaf_id = await root_of(conn, chat)
        await branch_at(conn, chat, chat.leaf_id)
        if history := storable(self.earlier or (), self.limits):
            await self._import(conn, chat, history, replaced=await live_turn_id(conn, chat))
        return Spot(chat, self._question())

    async def _import(
        self, conn: AsyncConnection, chat: ChatRow, history: list[Said], replaced: UUID | None
    ) -> None:
        # The limits come first, so that a refusal does not wait for a long import.
        await check_user(conn, self.user_id, self.limits, replaced=replaced)
        for content in (self.text, *(said.content for said in history)):
            check_size("A message", content, self.limits)
        await import_history(conn, chat, history)

    def _question(self) -> NewMessage:
        return NewMessage(
            role="user", content=self.text, client_id=stored_key(self.name) if self.name else None
        )


async def for_regenerate_by_name(
    conn: AsyncConnection, user_id: str, chat_name: str | None, name: str | None
) -> Spot:
    """For a client that sends no messages. The name is a question's or an answer's; without one, the last."""
    if not (chat := await chat_by_key(conn, user_id, chat_key(chat_name), lock=True)):
        raise NotFound("chat")
    if not name:
        return await for_regenerate(conn, user_id, await leaf_uid(conn, chat))
    if known := await _named(conn, chat, name, ["user", "assistant"]):
        return await for_regenerate(conn, user_id, known.uid)
    raise NotFound("message")


def chat_key(name: str | None) -> str:
    return STANDING_CHAT if name is None else stored_key(name)


async def _newest_stored(conn: AsyncConnection, chat: ChatRow, questions: list[SentMessage]) -> int | None:
    """Finds the newest of these questions that is stored, on any branch. A refused one is not stored."""
    for question in questions:
        if known := await _named(conn, chat, question.id, ["user"], question.text()):
            return int(known.id)
    return await question_by_texts(conn, chat, [question.text() for question in questions])


async def _named(
    conn: AsyncConnection, chat: ChatRow, name: str | None, roles: list[str], content: str | None = None
) -> Row | None:
    """By the id that its client gave it, or by our id of the message or of its session."""
    if not name:
        return None
    try:
        uid = UUID(name)
    except ValueError:
        uid = None
    values = {"chat_id": chat.id, "leaf_id": chat.leaf_id, "client_id": stored_key(name), "uid": uid}
    return (await conn.execute(_NAMED, values | {"roles": roles, "content": content})).first()
