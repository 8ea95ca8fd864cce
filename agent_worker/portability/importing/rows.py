"""Turns a chat's record into rows. A file may hold anything, so the tree's rules are enforced on the way.

Every row gets a new id, since ids are unique in a deployment and a file must not choose them.
"""

from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import available_timezones

from agent_worker.portability.layout import ChatRecord, MessageRecord
from shared.chats import Attachment, Message
from shared.chats.columns import attachments_column
from shared.db.tables import chat_messages, chats
from shared.errors import Invalid, TooLarge
from shared.settings import Settings
from shared.sizes import readable_size

Columns = dict[str, Any]

_TIMEZONES = available_timezones()
_COPIED_TO_CHAT = [name for name in ChatRecord.__struct_fields__ if name in chats.c]
_COPIED_TO_MESSAGE = [name for name in MessageRecord.__struct_fields__ if name in chat_messages.c]


@dataclass(slots=True)
class ChatRows:
    chat: Columns
    messages: list[Columns]
    feedback: list[Columns]


@dataclass(slots=True)
class StoredTree:
    """A stored chat's rows, parents first. `matched` maps the import file's message ids to those rows."""

    rows: list[Columns]
    matched: dict[str, Columns]

    def lacking(self, chat: ChatRecord) -> list[MessageRecord]:
        return [message for message in chat.messages if message.id not in self.matched]


def origin_of(chat: ChatRecord) -> str:
    return chat.origin or chat.id


def check_chat(chat: ChatRecord, settings: Settings) -> None:
    """Raises if an imported chat's messages do not form a tree, or a question exceeds the size limit."""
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
            why = f"A message in it is over the limit of {readable_size(settings.max_message_bytes)}."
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
    """Builds the rows of a checked chat. `message_ids` ascend, and `attachments` is keyed by record id."""
    messages, feedback = _new_rows(chat, StoredTree([], {}), chat_id, message_ids, attachments)
    path = _activate(list(messages.values()))
    own = {
        "id": chat_id,
        "uid": uuid4(),
        "user_id": user_id,
        "origin": origin_of(chat),
        "leaf_id": path[-1]["id"],
        "timezone": chat.timezone if chat.timezone in _TIMEZONES else "UTC",
        "agent": _last_agent(path) or chat.agent,
    }
    return ChatRows(
        {name: getattr(chat, name) for name in _COPIED_TO_CHAT} | own, [*messages.values()], feedback
    )


def rows_to_add(
    chat: ChatRecord,
    stored: StoredTree,
    chat_id: int,
    message_ids: list[int],
    attachments: dict[str, Attachment],
) -> ChatRows:
    """Builds the rows that a stored chat lacks, and sets `is_active` in the stored rows to go with them.

    The file's active path is taken over if it ends in a new message, unless the user has gone on here.
    """
    leaf_here = _activate(stored.rows)[-1]
    has_active_child = {row["parent_id"] for row in stored.rows if row["is_active"]}
    new, feedback = _new_rows(chat, stored, chat_id, message_ids, attachments)
    by_record = stored.matched | new
    given_path = [by_record[message.id] for message in _given_path(chat)]
    ends_in_new = given_path[-1]["id"] >= message_ids[0] and not given_path[-1]["deleted_at"]
    for row in new.values():
        row["is_active"] &= row["parent_id"] not in has_active_child
    everything = [*stored.rows, *new.values()]
    if ends_in_new and _is_in_file(leaf_here, stored):
        chosen = {row["parent_id"]: row for row in given_path}
        for row in everything:
            if row["parent_id"] in chosen:
                row["is_active"] = chosen[row["parent_id"]] is row
    path = _activate(everything)
    return ChatRows({"leaf_id": path[-1]["id"], "agent": _last_agent(path)}, [*new.values()], feedback)


def _is_in_file(leaf: Columns, stored: StoredTree) -> bool:
    """Whether the import file has this stored leaf. An answer imported unfinished counts as present."""
    return leaf["is_cut_short"] or any(row is leaf for row in stored.matched.values())


def _given_path(chat: ChatRecord) -> list[MessageRecord]:
    active = {each.parent_id: each for each in chat.messages if each.is_active and not each.deleted_at}
    path = [chat.messages[0]]
    while child := active.get(path[-1].id):
        path.append(child)
    return path


def _last_agent(path: list[Columns]) -> str | None:
    """Returns the last agent on the path. It is stored on the chat, as an imported chat has no turns."""
    return next((row["agent"] for row in reversed(path) if row["agent"]), None)


def _new_rows(
    chat: ChatRecord,
    stored: StoredTree,
    chat_id: int,
    message_ids: list[int],
    attachments: dict[str, Attachment],
) -> tuple[dict[str, Columns], list[Columns]]:
    """Returns the rows of the messages that are not stored, by their records' ids, and their feedback."""
    rows: dict[str, Columns] = {}
    feedback = []
    given_sessions: dict[str | None, str] = {each.id: each.session_id for each in chat.messages}
    # By its id, the message that each session ends with so far. One that has been replied to takes no more.
    parents = {row["parent_id"] for row in stored.rows}
    session_ends: dict[UUID, int] = {
        row["session_id"]: row["id"] for row in stored.rows if row["id"] not in parents
    }
    for message, row_id in zip(stored.lacking(chat), message_ids, strict=True):
        row = {name: getattr(message, name) for name in _COPIED_TO_MESSAGE}
        parent = None
        if message.parent_id is not None:
            parent = rows.get(message.parent_id) or stored.matched[message.parent_id]
        row |= {"id": row_id, "uid": uuid4(), "chat_id": chat_id, "parent_id": parent and parent["id"]}
        row["session_id"] = uuid4()
        if (
            parent
            and {parent["role"], message.role} <= {"assistant", "tool"}
            and given_sessions[message.parent_id] == message.session_id
            and session_ends.get(parent["session_id"]) == parent["id"]
        ):
            row["session_id"] = parent["session_id"]
        session_ends[row["session_id"]] = row_id
        attached = [attachments[each.id] for each in message.attachments if each.id in attachments]
        row["attachments"] = (
            attachments_column(Message("user", [*attached])) if message.role in ("user", "tool") else None
        )
        if message.role == "tool":
            row["metadata"] = _result_metadata(message.metadata)
        row["memories"] = [] if chat.private else message.memories
        _hide_with(parent, row)
        rows[message.id] = row
        if (rated := message.feedback) and message.role == "assistant":
            given = {"rating": rated.rating, "comment": rated.comment, "rated_at": rated.rated_at}
            feedback.append({"message_id": row_id, **given})
    return rows, feedback


def _hide_with(parent: Columns | None, row: Columns) -> None:
    """Sets a row's `deleted_with`. A child of a deleted message is deleted with it, unless it was earlier."""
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
    """Returns a tool message's metadata, with defaults for the required fields if they are missing."""
    match given:
        case {"is_error": bool(), "performance": {"response_time_ms": int()}}:
            return given
    return given | {"is_error": bool(given.get("is_error")), "performance": {"response_time_ms": 0}}
