"""Where in a chat's tree a new turn goes, for a client that knows our ids."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from uuid import UUID

from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.chats.access import ChatRow, SessionHead, own_session
from gateway.chats.branches import root_is_fixed
from gateway.chats.store import title_for
from gateway.turn_store import Turn
from shared.chats import Message
from shared.errors import Invalid
from shared.turns.first_token.accepting import UsualSend, create_chat, lock_chat


@dataclass(slots=True)
class Place:
    """The place that a target has found. Its chat is locked."""

    chat: ChatRow
    # None to answer `below` once more.
    question: Message | None
    # The message to branch at. None to go on from the leaf.
    below: int | None = None
    # The question or answer of which the turn makes a new version.
    replaces: int | None = None
    # What the caller takes the leaf to be.
    expected_leaf: UUID | None = None
    in_new_chat: bool = False
    # The start of the answer, if the client has sent tool calls and their results with the question.
    begun: Sequence[Message] = ()


class Target(ABC):
    @abstractmethod
    async def locate(self, conn: AsyncConnection, user: User) -> Place | Turn:
        """Finds the place or, if the tree shows that the request is a repeat, the turn that it started.

        It runs in the accepting transaction, so what it writes is undone if the turn is refused.
        """

    def usual_send(self) -> UsualSend | None:
        """Gives the request as a plain send, if it may be one. `locate` must agree with what it does."""
        return None

    async def prepare(self) -> None:
        """Does the work that `locate` needs and that must not hold a lock."""
        return


@dataclass(slots=True)
class Send(Target):
    """A question at the end of a chat, or in a new one."""

    question: Message
    chat_id: UUID | None = None
    expected_leaf: UUID | None = None

    async def locate(self, conn: AsyncConnection, user: User) -> Place:
        if self.chat_id:
            chat = await lock_chat(conn, user.id, self.chat_id)
            return Place(chat, self.question, expected_leaf=self.expected_leaf)
        if self.expected_leaf:
            raise Invalid("invalid_request", "`parent_id` needs the `chat_id` of its chat.")
        chat = await create_chat(conn, user.id, title=title_for(self.question))
        return Place(chat, self.question, in_new_chat=True)

    def usual_send(self) -> UsualSend | None:
        if not self.chat_id:
            return None
        return UsualSend(
            question=self.question, found_by="uid", chat=self.chat_id, expected_leaf=self.expected_leaf
        )


@dataclass(slots=True)
class Edit(Target):
    """A new version of a question."""

    message_id: UUID
    question: Message
    # Whether the new version has the attachments of the one that it replaces.
    keeps_attachments: bool = False

    async def locate(self, conn: AsyncConnection, user: User) -> Place:
        chat, session = await _below_the_root(conn, user, self.message_id)
        if session.role != "user":
            raise Invalid("not_a_question", "Only a question can be edited. An answer can be regenerated.")
        kept = (session.attachments or []) if self.keeps_attachments else []
        question = replace(self.question, parts=[*self.question.parts, *kept])
        return Place(chat, question, below=session.parent_id, replaces=session.id)


@dataclass(slots=True)
class Regenerate(Target):
    """A new version of an answer, named by its question or by any of its messages."""

    message_id: UUID

    async def locate(self, conn: AsyncConnection, user: User) -> Place:
        chat, session = await _below_the_root(conn, user, self.message_id)
        question_id = session.id if session.role == "user" else session.parent_id
        return Place(chat, None, below=question_id, replaces=session.id)


async def _below_the_root(conn: AsyncConnection, user: User, message_id: UUID) -> tuple[ChatRow, SessionHead]:
    chat, session = await own_session(conn, user.id, message_id, lock=True)
    if session.parent_id is None:
        raise root_is_fixed()
    return chat, session
