"""Places the turn of a client that knows our ids of chats and messages."""

from dataclasses import replace
from uuid import UUID

from gateway.auth.authenticator import User
from gateway.chats.access import ChatRow, SessionHead, own_session
from gateway.chats.branches import root_is_fixed
from gateway.state import Gateway
from shared.accepting import Placement
from shared.chats import Message
from shared.errors import Invalid


def send(question: Message, chat_id: UUID | None, expected_leaf: UUID | None) -> Placement:
    """Places a question at the end of a chat, or in a new chat. This needs no read."""
    if expected_leaf and not chat_id:
        raise Invalid("invalid_request", "`parent_id` needs the `chat_id` of its chat.")
    return Placement(chat_uid=chat_id, question=question, expected_leaf=expected_leaf)


async def edit(
    gateway: Gateway, user: User, message_id: UUID, question: Message, *, keeps_attachments: bool
) -> Placement:
    """Places a new version of a question, which may keep the attachments of the old one."""
    chat, session = await _session_below_root(gateway, user, message_id)
    if session.role != "user" and session.deleted_with is None:
        raise Invalid("not_a_question", "Only a question can be edited. An answer can be regenerated.")
    if keeps_attachments and session.attachments:
        question = replace(question, parts=[*question.parts, *session.attachments])
    return Placement(chat_uid=chat.uid, question=question, below=session.parent_id, replaces=session.id)


async def regenerate(gateway: Gateway, user: User, message_id: UUID) -> Placement:
    """Places a new version of an answer, which is named by its question or by any of its messages."""
    chat, session = await _session_below_root(gateway, user, message_id)
    question_id = session.id if session.role == "user" else session.parent_id
    return Placement(chat_uid=chat.uid, question=None, below=question_id, replaces=session.id)


async def _session_below_root(gateway: Gateway, user: User, message_id: UUID) -> tuple[ChatRow, SessionHead]:
    # A deleted message is left for `accept` to refuse, since a repeated request must still get its turn.
    async with gateway.db.connection() as conn:
        chat, session = await own_session(conn, user.id, message_id, in_bin=True)
    if session.parent_id is None:
        raise root_is_fixed()
    return chat, session
