"""Turns a chat's record into rows. A file may hold anything, so the tree's rules are enforced on the way.

Every row gets a new id, since ids are unique in a deployment and a file must not choose them.
"""

from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import available_timezones

from agent_worker.portability.layout import ChatRecord, MessageRecord
from shared.db.tables import chat_messages, chats
from shared.errors import Invalid, TooLarge
from shared.messages import Attachment, Message
from shared.messages.columns import attachments_column
from shared.settings import Settings

Columns = dict[str, Any]

_TIMEZONES = available_timezones()
_COPIED_TO_CHAT = [name for name in ChatRecord.__struct_fields__ if name in chats.c]
_COPIED_TO_MESSAGE = [name for name in MessageRecord.__struct_fields__ if name in chat_messages.c]


@dataclass(slots=True)
class ChatRows:
    chat: Columns
    messages: list[Columns]
    feedback: list[Columns]


def origin_of(chat: ChatRecord) -> str:
    return chat.origin or chat.id


def check_chat(chat: ChatRecord, settings: Settings) -> None:
    """Refuses a chat whose messages are no tree, or that has a question which could not be sent here."""
    seen: set[str | None] = set()
    for message in chat.messages:
        is_root = message.role == "system" and message.parent_id is None and not message.deleted_at
        is_below = message.role != "system" and message.parent_id in seen
        if message.id in seen or not (is_below if seen else is_root):
            raise Invalid("invalid_chat", "Its messages are not a tree with each parent before its children.")
        seen.add(message.id)
        if message.role == "tool" and not message.tool_call_id:
            raise Invalid("invalid_chat", "A tool's result in it names no call.")
        if message.role in ("system", "user") and len(message.content.encode()) > settings.max_message_bytes:
            why = f"A message in it is over the limit of {settings.max_message_bytes:,} bytes."
            raise TooLarge("too_large", why, setting="ANABRANCH_MAX_MESSAGE_BYTES")
    if not seen:
        raise Invalid("invalid_chat", "It has no root message.")


def drop_open_calls(chat: ChatRecord) -> bool:
    """Takes out the calls that have no result, and says whether there were any.

    A turn that was live during the export leaves them, and a provider would refuse every later question.
    """
    answered = {(each.session_id, each.tool_call_id) for each in chat.messages if each.role == "tool"}
    had_any = False
    for message in chat.messages:
        calls = message.tool_calls or []
        kept = [call for call in calls if (message.session_id, call.id) in answered]
        if len(kept) < len(calls):
            message.tool_calls, message.status, had_any = kept or None, "aborted", True
    return had_any


def rows_of(
    chat: ChatRecord, user_id: str, chat_id: int, message_ids: list[int], attachments: dict[str, Attachment]
) -> ChatRows:
    """Makes the rows of a checked chat. `message_ids` ascend, and `attachments` are by their records' ids."""
    rows: dict[str | None, Columns] = {}
    feedback = []
    # By its id, the message that each session ends with so far.
    session_ends: dict[UUID, int] = {}
    for message, row_id in zip(chat.messages, message_ids, strict=True):
        row = {name: getattr(message, name) for name in _COPIED_TO_MESSAGE}
        parent = rows.get(message.parent_id)
        row |= {"id": row_id, "uid": uuid4(), "chat_id": chat_id, "parent_id": parent and parent["id"]}
        row["given_session"], row["session_id"] = message.session_id, uuid4()
        if parent and _goes_on_from(parent, message) and session_ends[parent["session_id"]] == parent["id"]:
            row["session_id"] = parent["session_id"]
        session_ends[row["session_id"]] = row_id
        attached = [attachments[each.id] for each in message.attachments if each.id in attachments]
        row["attachments"] = (
            attachments_column(Message("user", [*attached])) if message.role == "user" else None
        )
        if message.role == "tool":
            row["metadata"] = _result_metadata(message.metadata)
        _hide_with(parent, row)
        rows[message.id] = row
        if (rated := message.feedback) and message.role == "assistant":
            given = {"rating": rated.rating, "comment": rated.comment, "rated_at": rated.rated_at}
            feedback.append({"message_id": row_id, **given})
    messages = list(rows.values())
    path = _activate(messages)
    own = {
        "id": chat_id,
        "uid": uuid4(),
        "user_id": user_id,
        "origin": origin_of(chat),
        "leaf_id": path[-1]["id"],
        "timezone": chat.timezone if chat.timezone in _TIMEZONES else "UTC",
        # It has no turn to pass its last agent on, so the chat itself names that.
        "agent": next((row["agent"] for row in reversed(path) if row["agent"]), chat.agent),
    }
    return ChatRows({name: getattr(chat, name) for name in _COPIED_TO_CHAT} | own, messages, feedback)


def _goes_on_from(parent: Columns, message: MessageRecord) -> bool:
    is_answer = {parent["role"], message.role} <= {"assistant", "tool"}
    return is_answer and parent["given_session"] == message.session_id


def _hide_with(parent: Columns | None, row: Columns) -> None:
    """Sets which deletion hid a message. One below a hidden message was hidden with it, or earlier."""
    hidden_above = parent and parent["deleted_at"]
    if parent and hidden_above and not (row["deleted_at"] and row["deleted_at"] < hidden_above):
        row["deleted_at"], row["deleted_with"] = hidden_above, parent["deleted_with"]
    else:
        row["deleted_with"] = row["id"] if row["deleted_at"] else None


def _activate(messages: list[Columns]) -> list[Columns]:
    """Leaves one version of each message active, by default the newest, and gives the active path."""
    active: dict[int | None, Columns] = {}
    for row in messages:
        chosen = active.get(row["parent_id"])
        if row["deleted_with"] != row["id"] and (row["is_active"] or not (chosen and chosen["is_active"])):
            active[row["parent_id"]] = row
    for row in messages:
        row["is_active"] = active.get(row["parent_id"]) is row
    path = [messages[0]]
    while child := active.get(path[-1]["id"]):
        path.append(child)
    return path


def _result_metadata(given: dict[str, Any]) -> dict[str, Any]:
    """Adds what a tool message must have, if it is missing."""
    match given:
        case {"is_error": bool(), "performance": {"response_time_ms": int()}}:
            return given
    return given | {"is_error": bool(given.get("is_error")), "performance": {"response_time_ms": 0}}
