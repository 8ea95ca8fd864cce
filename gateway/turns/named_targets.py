"""Where a new turn goes for a client that names its chats and messages, and may send its whole list."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from uuid import UUID

from sqlalchemy import Select, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.chats import client_lists
from gateway.chats.access import ChatRow, chat_by_key, leaf_uid, live_turn_id
from gateway.chats.branches import branch_at
from gateway.chats.client_lists import QUESTIONS_COMPARED, Named, find_named
from gateway.chats.store import title_for
from gateway.state import Gateway
from gateway.turn_store import Turn, own_turn
from gateway.turns.limits import check_activity
from gateway.turns.targets import Edit, Place, Regenerate, Target
from shared.chats import Message
from shared.chats.columns import attachments_column
from shared.chats.tree import append
from shared.db.tables import chat_messages, turns
from shared.errors import NotFound
from shared.settings.limits import Limits
from shared.turns.first_token.accepting import UsualSend, create_chat
from shared.turns.state import IS_LIVE

# For so long after Stop, the same request is taken for a repeat even if the active path lacks its id.
_REPEAT_WINDOW = timedelta(seconds=10)


@dataclass(slots=True, kw_only=True)
class NamedSend(Target):
    """A question to the chat that has this key, which is made if need be."""

    chat_key: str
    question: Message
    limits: Limits
    # What came before the question in the client's list. None if the client keeps no list.
    earlier: Sequence[Message] | None = None
    # Whether that list is all that the client shows. None if the client does not say.
    whole_list: bool | None = None
    # Whether the client asks for a new version, and the name of the question that is to get one.
    is_redo: bool = False
    redone: str | None = None

    async def locate(self, conn: AsyncConnection, user: User) -> Place | Turn:
        """A name that the active path has already is a repeat if the text is the same, and else an edit."""
        if not (chat := await chat_by_key(conn, user.id, self.chat_key, lock=True)):
            return await self._in_new_chat(conn, user)
        known = await find_named(
            conn, chat, self.redone if self.is_redo else self.question.client_id, ["user"]
        )
        if self.is_redo:
            # A question that was refused is not stored, and is sent now.
            return await (
                self._new_version(conn, user, known) if known else self._follow_list(conn, user, chat)
            )
        # A client that counts its ids uses those of a branch that it has left once more.
        known = known if known and known.on_path else None
        if turn_id := await self._repeated_turn(conn, user, chat, known):
            return await own_turn(conn, user.id, turn_id)
        return await self._follow_list(conn, user, chat, edited=known)

    def usual_send(self) -> UsualSend | None:
        if self.is_redo and self.redone != self.question.client_id:
            return None
        last = next(iter(self._earlier_questions()), None)
        follows_its_list = (
            last and last.client_id and self.question.client_id and self.whole_list is not False
        )
        if self.earlier is not None and not follows_its_list:
            return None
        return UsualSend(question=self.question, found_by="key", chat=self.chat_key, last_question=last)

    async def _repeated_turn(
        self, conn: AsyncConnection, user: User, chat: ChatRow, known: Named | None
    ) -> UUID | None:
        """Finds the turn that an earlier sending of this same request started."""
        message, text = chat_messages.c, self.question.text
        newest: Select[UUID] = select(turns.c.id).order_by(turns.c.created_at.desc()).limit(1)
        if known and known.says_the_same_as(self.question):
            deleted_at = select(message.deleted_at).where(message.id == turns.c.answer_id).scalar_subquery()
            return await conn.scalar(newest.where(turns.c.question_id == known.id, deleted_at.is_(None)))
        # A list that shows the question twice comes from a user who has asked again.
        if self.earlier is None or any(each.text == text for each in self._earlier_questions()[:1]):
            return None
        # A hook takes its own Stop for a failure, and sends again: with no id, or after the user's next edit.
        stopped_just_now = turns.c.abort_requested_at > func.now() - _REPEAT_WINDOW
        return await conn.scalar(
            newest.where(
                turns.c.user_id == user.id,
                turns.c.created_at
                > func.now() - timedelta(seconds=self.limits.turn_seconds) - _REPEAT_WINDOW,
                turns.c.chat_id == chat.id,
                IS_LIVE | stopped_just_now,
                message.id == turns.c.question_id,
                message.deleted_at.is_(None),
                message.client_id.is_not_distinct_from(self.question.client_id),
                message.content == text,
                message.attachments.is_not_distinct_from(attachments_column(self.question)),
            )
        )

    async def _follow_list(
        self, conn: AsyncConnection, user: User, chat: ChatRow, edited: Named | None = None
    ) -> Place:
        """Places the question so that the model is given the conversation that the client shows."""
        if self.earlier is None:
            return Place(chat, self.question)
        questions = self._earlier_questions()
        kind_changed = await client_lists.note_kind_of_list(conn, chat, has_history=bool(questions))
        if not questions or self.whole_list is False:
            if edited:
                return await self._new_version(conn, user, edited)
            # A lone question is a new start only from a client that otherwise sends more.
            was_cleared = kind_changed if self.whole_list is None else self.whole_list
            return await self._from_the_root(conn, user, chat) if was_cleared else Place(chat, self.question)
        if not (previous := await client_lists.newest_stored(conn, chat, questions)):
            return await self._from_the_root(conn, user, chat)
        below = await client_lists.end_of_answer(conn, previous)
        if edited and edited.parent_id == below:
            return await self._new_version(conn, user, edited)
        return Place(chat, self.question, below=None if below == chat.leaf_id else below)

    def _earlier_questions(self) -> list[Message]:
        """Gives the list's last few questions before this one, newest first."""
        questions = (each for each in reversed(self.earlier or ()) if each.role == "user")
        return list(islice(questions, QUESTIONS_COMPARED))

    async def _new_version(self, conn: AsyncConnection, user: User, known: Named) -> Place:
        target = (
            Regenerate(known.uid) if known.says_the_same_as(self.question) else Edit(known.uid, self.question)
        )
        return await target.locate(conn, user)

    async def _in_new_chat(self, conn: AsyncConnection, user: User) -> Place:
        history = client_lists.storable(self.earlier or (), self.limits)
        title = title_for([*history, self.question][0])
        chat = await create_chat(conn, user.id, title=title, key=self.chat_key)
        if history:
            await self._import(conn, user, chat, history)
            await client_lists.note_kind_of_list(conn, chat, has_history=True)
        return Place(chat, self.question, in_new_chat=True)

    async def _from_the_root(self, conn: AsyncConnection, user: User, chat: ChatRow) -> Place:
        """Starts a branch that holds the client's list alone. What the chat held stays as another version."""
        chat.leaf_id = await client_lists.root_of(conn, chat)
        await branch_at(conn, chat, chat.leaf_id)
        if history := client_lists.storable(self.earlier or (), self.limits):
            await self._import(conn, user, chat, history)
        return Place(chat, self.question)

    async def _import(self, conn: AsyncConnection, user: User, chat: ChatRow, history: list[Message]) -> None:
        # The limits come first, so that a refusal does not wait for a long import.
        await check_activity(conn, user.id, chat.id, self.limits, interrupting=True)
        for message in (self.question, *history):
            check_size("A message", message.text, self.limits)
        chat.leaf_id = await append(conn, chat.id, history)


@dataclass(slots=True)
class NamedRegenerate(Target):
    """A new version of the answer that has this name or answers the question of it. By default, the last."""

    chat_key: str
    name: str | None

    async def locate(self, conn: AsyncConnection, user: User) -> Place:
        if not (chat := await chat_by_key(conn, user.id, self.chat_key, lock=True)):
            raise NotFound("chat")
        if not self.name:
            return await Regenerate(await leaf_uid(conn, chat)).locate(conn, user)
        if known := await find_named(conn, chat, self.name, ["user", "assistant"]):
            return await Regenerate(known.uid).locate(conn, user)
        raise NotFound("message")


async def live_turn_in(gateway: Gateway, user: User, chat_key: str) -> Turn | None:
    async with gateway.db.connection() as conn:
        chat = await chat_by_key(conn, user.id, chat_key)
        turn_id = await live_turn_id(conn, chat) if chat else None
        return await own_turn(conn, user.id, turn_id) if turn_id else None
