"""Places the turn of a client that names its chats and messages itself, and sends its own list of messages.

The aim is that the model is given the conversation that the client shows.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import dropwhile, groupby, islice
from operator import attrgetter
from typing import Any
from uuid import UUID

import msgspec
from sqlalchemy import ARRAY, Text, func, literal, select

from gateway.auth.authenticator import User
from gateway.chats.access import chat_by_key, leaf_uid, live_turn_id
from gateway.digests import sent_digest
from gateway.state import Gateway
from gateway.turn_store import Turn, own_turn
from gateway.turns.placement import by_id, check_history_length
from shared.accepting import Placement
from shared.chats import Message
from shared.chats.columns import attachments_column
from shared.db.columns import Json
from shared.errors import NotFound
from shared.settings.limits import Limits
from shared.sizes import check_size
from shared.text import to_json

# How many of a list's newest questions are compared with the tree.
_QUESTIONS_COMPARED = 16
# For so long after Stop, the same request is taken for a repeat even if the active path lacks its id.
_REPEAT_SECONDS = 10


class _Reference(msgspec.Struct, omit_defaults=True):
    """How a client refers to a message. The text goes by its hash, which keeps the query small."""

    client_id: str | None = None
    # The same id, if it may be one of ours.
    uid: UUID | None = None
    text_hash: bytes | None = None
    # Finds a message whose text a hook has rewritten.
    sent_digest: str | None = None
    attachments: list[dict[str, Any]] | None = None


class _SentList(msgspec.Struct):
    question: _Reference
    question_client_id: str | None
    # The questions before it, newest first.
    earlier: list[_Reference]
    turn_seconds: float
    repeat_seconds: float = _REPEAT_SECONDS
    max_questions: int = _QUESTIONS_COMPARED


class _FoundMessage(msgspec.Struct):
    id: int
    uid: UUID
    parent_id: int
    is_on_path: bool
    # Whether it has the text and the attachments that were sent.
    is_same: bool


class _ListMatch(msgspec.Struct):
    chat_uid: UUID
    updated_at: datetime
    list_had_history: bool
    # The stored question that has the new question's id, and its newest turn whose answer is not deleted.
    named: _FoundMessage | None
    turn_of_named: UUID | None
    # A turn for this very question that is live, or that was stopped a moment ago.
    recent_equal_turn: UUID | None
    # The end of the answer to the newest earlier question that is stored. If none is, the root is given.
    end_of_previous: int | None
    root_id: int | None


@dataclass(slots=True, kw_only=True)
class ListSend:
    """A question for the chat that has this key, which is created if need be."""

    gateway: Gateway
    user: User
    chat_key: str
    question: Message
    # What came before the question in the client's list.
    earlier: Sequence[Message]
    # Whether that list is all that the client shows. None if the client does not say.
    whole_list: bool | None = None
    # Whether the client asks for a new version, and the id of the question that is to get one.
    is_redo: bool = False
    redone: str | None = None
    # The tool calls that the client has made and run itself, with which the answer begins.
    rounds: Sequence[Message] = ()

    async def resolve(self) -> Placement | UUID:
        """An id that the active path has already is a repeat if the text is the same, and else an edit."""
        asked = (each for each in reversed(self.earlier) if each.role == "user")
        questions = list(islice(asked, _QUESTIONS_COMPARED))
        placement = Placement(question=self.question, rounds=self.rounds, list_has_history=bool(questions))
        if (match := await self._read_match(questions)) is None:
            return replace(placement, chat_key=self.chat_key, expects_new_chat=True, history=self._history())
        placement = replace(placement, chat_uid=match.chat_uid, expected_updated_at=match.updated_at)
        # A question that was refused is not stored, so to redo it is to send it.
        if self.is_redo and match.named:
            return _new_version(replace(placement, list_has_history=None), match.named)
        # A client that counts its ids uses those of a branch that it has left once more.
        edited = match.named if match.named and match.named.is_on_path else None
        if not self.is_redo and (turn_id := self._repeated_turn(match, edited, questions)):
            return turn_id

        if not questions or self.whole_list is False:
            if edited:
                return _new_version(placement, edited)
            # A lone question is a new start only from a client that otherwise sends more.
            was_cleared = match.list_had_history if self.whole_list is None else self.whole_list
            if not was_cleared:
                return placement
        elif match.end_of_previous:
            if edited and edited.parent_id == match.end_of_previous:
                return _new_version(placement, edited)
            return replace(placement, below=match.end_of_previous)
        # The list starts a branch of its own. What the chat held stays as another version.
        return replace(placement, below=match.root_id, history=self._history())

    async def _read_match(self, questions: list[Message]) -> _ListMatch | None:
        sent = _SentList(
            question=self._reference_to(
                self.redone if self.is_redo else self.question.client_id, self.question
            ),
            question_client_id=self.question.client_id,
            earlier=[self._reference_to(each.client_id, each) for each in questions],
            turn_seconds=self.gateway.settings.turn_seconds,
        )
        match = await self.gateway.db.call(
            "SELECT match_list_v1($1, $2, $3)", self.user.id, self.chat_key, to_json(sent)
        )
        return msgspec.convert(match, _ListMatch) if match else None

    def _reference_to(self, client_id: str | None, message: Message) -> _Reference:
        reference = _reference(client_id)
        reference.text_hash = hashlib.sha256(message.text.encode()).digest()
        reference.attachments = attachments_column(message)
        if "input" in self.gateway.hooks.kinds:
            reference.sent_digest = sent_digest(self.gateway.digest_key, message.text)
        return reference

    def _repeated_turn(
        self, match: _ListMatch, named: _FoundMessage | None, questions: list[Message]
    ) -> UUID | None:
        """Finds the turn that an earlier sending of this same request started."""
        if named and named.is_same:
            return match.turn_of_named
        # A list that shows the question twice comes from a user who has asked again.
        if questions and questions[0].text == self.question.text:
            return None
        # A hook takes its own Stop for a failure, and sends again: with no id, or after the user's next edit.
        return match.recent_equal_turn

    def _history(self) -> list[Message]:
        return _as_tree_path(self.earlier, self.gateway.settings)


async def regenerate(gateway: Gateway, user: User, chat_key: str, client_id: str | None) -> Placement:
    """Places a new version of the answer that has this id, or whose question has. By default, the last."""
    async with gateway.db.connection() as conn:
        if not (chat := await chat_by_key(conn, user.id, chat_key)):
            raise NotFound("chat")
        if client_id:
            reference = literal(_reference(client_id), Json)
            roles = literal(["user", "assistant"], ARRAY(Text))
            find = func.find_message_v1(chat.id, chat.leaf_id, reference, roles, False, type_=Json)
            if not (found := await conn.scalar(select(find))):
                raise NotFound("message")
            message_id = msgspec.convert(found, _FoundMessage).uid
        else:
            message_id = await leaf_uid(conn, chat)
    return await by_id.regenerate(gateway, user, message_id)


async def live_turn_in(gateway: Gateway, user: User, chat_key: str) -> Turn | None:
    async with gateway.db.connection() as conn:
        chat = await chat_by_key(conn, user.id, chat_key)
        turn_id = await live_turn_id(conn, chat) if chat else None
        return await own_turn(conn, user.id, turn_id) if turn_id else None


def _new_version(placement: Placement, stored: _FoundMessage) -> Placement:
    """Answers the stored question again if the client has not changed it, and else adds the edited one."""
    if stored.is_same:
        return replace(placement, question=None, below=stored.id, replaces=stored.id)
    return replace(placement, below=stored.parent_id, replaces=stored.id)


def _reference(client_id: str | None) -> _Reference:
    reference = _Reference(client_id)
    with suppress(ValueError):
        reference.uid = UUID(client_id or "")
    return reference


def _as_tree_path(messages: Sequence[Message], limits: Limits) -> list[Message]:
    """Shapes a client's list as the tree has it: one answer at most, and only below a question."""
    check_history_length(len(messages), limits)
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
            answer = Message.of(role, "\n\n".join(each.text for each in run))
            check_size("A message", answer.text, limits)
            run = [replace(answer, client_id=run[0].client_id)]
        history += run
    return history
