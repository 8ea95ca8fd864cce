"""Builds a chat record from the message nodes of a ChatGPT or Claude export."""

import hashlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from agent_worker.portability.layout import (
    MAX_TITLE,
    AttachmentRecord,
    ChatRecord,
    MessageRecord,
    is_plausible,
)
from shared.text import title_from

FILES_LEFT_OUT = "The chat was imported without its pictures and files."
TOOLS_LEFT_OUT = "The chat was imported without its tools' calls and results."
UNKNOWN_LEFT_OUT = "The chat was imported without some parts of a kind that is not known here."
_CYCLE_LEFT_OUT = "The chat was imported without some messages that are their own ancestors."
# Stands for a question that was only a file, so that its answer has something to follow.
ONLY_A_FILE = "[A file that was not imported]"

VendorTime = float | str | None


@dataclass(slots=True, kw_only=True)
class VendorNode:
    id: str
    parent_id: str | None
    # None for a node that is no question or answer. Its children then follow its parent.
    role: Literal["user", "assistant"] | None = None
    text: str = ""
    # The reasoning of a node without a role is attached to the answer below it.
    reasoning: str = ""
    model: str | None = None
    time: datetime | None = None
    attachments: list[AttachmentRecord] = field(default_factory=list)


def time_from(value: VendorTime) -> datetime | None:
    """Reads seconds since 1970 or an ISO time, and gives None for what is neither."""
    with suppress(ValueError, OverflowError, OSError):
        if value:
            time = (
                datetime.fromisoformat(value)
                if isinstance(value, str)
                else datetime.fromtimestamp(value, UTC)
            )
            time = time.replace(tzinfo=time.tzinfo or UTC)
            return time if is_plausible(time) else None
    return None


def chat_of(
    nodes: list[VendorNode],
    *,
    vendor: str,
    chat_id: str | None,
    title: str | None,
    created: VendorTime,
    updated: VendorTime,
    leaf_id: str | None,
    left_out: set[str],
) -> tuple[ChatRecord, list[str]]:
    """Returns the chat record and notices about omitted parts. `leaf_id` defaults to the newest leaf."""
    times = [node.time for node in nodes if node.time]
    created_at = time_from(created) or min(times, default=datetime.now(UTC))
    root = MessageRecord(
        id="",
        parent_id=None,
        session_id="",
        role="system",
        content="",
        created_at=created_at,
        updated_at=created_at,
    )
    by_id = {node.id: node for node in nodes}
    messages, standing_for = _messages_below(root, by_id)
    if len(standing_for) < len(by_id):
        left_out = left_out | {_CYCLE_LEFT_OUT}
    _activate(messages, standing_for.get(leaf_id or ""))
    _join_rounds(messages)
    given_title = (title or "").strip()[:MAX_TITLE]
    question = next((each.content for each in messages if each.role == "user"), None)
    chat = ChatRecord(
        id=f"{vendor}:{(chat_id or _fingerprint(nodes))[:200]}",
        title=given_title or (question and title_from(question)),
        title_is_given=bool(given_title),
        created_at=created_at,
        updated_at=time_from(updated) or max(times, default=created_at),
        messages=messages,
    )
    return chat, sorted(left_out)


def _messages_below(
    root: MessageRecord, nodes: dict[str, VendorNode]
) -> tuple[list[MessageRecord], dict[str, MessageRecord]]:
    """Returns the nodes as messages, parents first, and a map from node id to the message at or above it."""
    children: dict[str | None, list[VendorNode]] = defaultdict(list)
    for node in nodes.values():
        children[node.parent_id if node.parent_id in nodes else None].append(node)
    messages, standing_for = [root], {}

    waiting = [(node, root, "") for node in reversed(children[None])]
    while waiting:
        node, above, thought = waiting.pop()
        thought = "\n\n".join(filter(None, (thought, node.reasoning)))
        if node.role:
            time, number = node.time or above.created_at, str(len(messages))
            above = MessageRecord(
                id=number,
                parent_id=above.id,
                session_id=number,
                role=node.role,
                content=node.text,
                reasoning=thought if thought and node.role == "assistant" else None,
                model_id=node.model and node.model[:200],
                attachments=node.attachments,
                is_active=False,
                created_at=time,
                updated_at=time,
            )
            messages.append(above)
        standing_for[node.id] = above
        # Reasoning that several versions share is not copied to each, which could multiply a chat's size.
        passed_on = thought if not node.role and len(children[node.id]) == 1 else ""
        waiting += [(child, above, passed_on) for child in reversed(children[node.id])]
    return _in_order_of_time(messages), standing_for


def _in_order_of_time(messages: list[MessageRecord]) -> list[MessageRecord]:
    """Sorts each message's versions by time. A parent stays before its children, whatever their times say."""
    versions: dict[str | None, list[MessageRecord]] = defaultdict(list)
    for message in sorted(messages, key=lambda each: each.created_at):
        versions[message.parent_id].append(message)
    ordered, waiting = [], versions[None]
    while waiting:
        ordered.append(waiting.pop())
        waiting += reversed(versions[ordered[-1].id])
    return ordered


def _activate(messages: list[MessageRecord], leaf: MessageRecord | None) -> None:
    """Marks the messages from the root to `leaf` as active. The default is the newest leaf."""
    by_id, parents = {each.id: each for each in messages}, {each.parent_id for each in messages}
    leaves = (each for each in reversed(messages) if each.id not in parents)
    message = leaf or max(leaves, key=lambda each: each.created_at)
    while message.parent_id is not None:
        message.is_active = True
        message = by_id[message.parent_id]


def _join_rounds(messages: list[MessageRecord]) -> None:
    """Joins consecutive assistant messages into one answer, by giving them the same `session_id`."""
    by_id, children = {each.id: each for each in messages}, Counter(each.parent_id for each in messages)
    for message in messages[1:]:
        parent = by_id[message.parent_id or ""]
        if message.role == parent.role == "assistant" and children[parent.id] == 1:
            message.session_id, message.content = parent.session_id, f"\n\n{message.content}"


def _fingerprint(nodes: list[VendorNode]) -> str:
    """Returns a hash of the nodes, as the id of a chat that has none, so a repeated import is detected."""
    digest = hashlib.sha256()
    for node in nodes:
        digest.update(f"{node.id}\n{node.time}\n{node.text}\n".encode())
    return digest.hexdigest()
