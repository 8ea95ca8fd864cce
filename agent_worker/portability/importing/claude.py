"""Reads a conversation of Claude's export. It has no published schema, so every field may be missing.

Chats come from `conversations.json`. Thinking becomes reasoning, a document's text becomes an attachment, and
an artifact and its edits are written into the answer. Pictures, tool calls and results, projects and memories
are left out.

Claude's download may be a `manifest-….json` of links. Fetch `conversations-000.zip` and any further parts
from it, and import each.
"""

import re
from typing import Any
from uuid import uuid4

import msgspec
from msgspec import Struct

from agent_worker.portability.importing.vendor_documents import document_text
from agent_worker.portability.importing.vendor_tree import (
    FILES_LEFT_OUT,
    ONLY_A_FILE,
    TOOLS_LEFT_OUT,
    UNKNOWN_LEFT_OUT,
    VendorNode,
    VendorTime,
    chat_of,
    time_from,
)
from agent_worker.portability.layout import AttachmentRecord, ChatRecord
from shared.text import estimate_tokens

_ZIP_OF_CHATS = re.compile(r"conversations(-[0-9]{1,6})?\.zip")
_ONLY_TOOLS = "[Tool calls that were not imported]"
_KNOWN_BLOCKS = {"text", "thinking", "tool_use", "tool_result", "image", "token_budget"}


class _Block(Struct):
    type: str = "text"
    text: str | None = None
    thinking: str | None = None
    name: Any = None
    input: Any = None


class _Attachment(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(Struct):
    sender: str
    uuid: str | None = None
    parent_message_uuid: str | None = None
    text: str | None = None
    content: list[_Block] | None = None
    attachments: list[_Attachment] | None = None
    files: list[Any] | None = None
    created_at: VendorTime = None


class _Conversation(Struct):
    chat_messages: list[_Message]
    uuid: str | None = None
    name: str | None = None
    created_at: VendorTime = None
    updated_at: VendorTime = None
    current_leaf_message_uuid: str | None = None


def describe_manifest(data_files: list[Any]) -> str:
    """Returns the error message for a user who uploads Claude's list of download links, not the data."""
    names = [each.get("filename") for each in data_files if isinstance(each, dict)]
    chats = [name for name in names if isinstance(name, str) and _ZIP_OF_CHATS.fullmatch(name)]
    return (
        "This is Claude's list of download links, and holds no chat itself. Open it, download "
        f"{', '.join(chats[:20]) or 'the conversations'} from the `export_url` there while you are "
        "signed in to Claude, and import each ZIP."
    )


def read_chat(fields: dict[str, Any]) -> tuple[ChatRecord, list[str]]:
    """Converts a Claude conversation to a chat record. Also returns notices about omitted parts."""
    conversation = msgspec.convert(fields, _Conversation)
    nodes: list[VendorNode] = []
    left_out: set[str] = set()
    for number, message in enumerate(conversation.chat_messages):
        # An older export is a flat list, whose messages name no parent.
        parent_id = message.parent_message_uuid or (nodes[-1].id if nodes else None)
        nodes.append(VendorNode(id=message.uuid or str(number), parent_id=parent_id))
        _fill(nodes[-1], message, left_out)
    return chat_of(
        nodes,
        vendor="claude",
        chat_id=conversation.uuid,
        title=conversation.name,
        created=conversation.created_at,
        updated=conversation.updated_at,
        leaf_id=conversation.current_leaf_message_uuid,
        left_out=left_out,
    )


def _fill(node: VendorNode, message: _Message, left_out: set[str]) -> None:
    blocks = message.content or []
    # The flat text also holds the thinking, and notices in the place of tools.
    spoken = filter(None, (block.text if block.type == "text" else _artifact(block) for block in blocks))
    node.text = "\n\n".join(spoken) if blocks else message.text or ""
    node.reasoning = "\n\n".join(block.thinking for block in blocks if block.thinking)
    node.time = time_from(message.created_at)
    types = {block.type for block in blocks}
    if types - _KNOWN_BLOCKS or message.sender not in ("human", "assistant"):
        left_out.add(UNKNOWN_LEFT_OUT)
    if has_tools := bool(types & {"tool_use", "tool_result"}):
        left_out.add(TOOLS_LEFT_OUT)
    attachments = message.attachments or []
    if has_files := bool(message.files or "image" in types) or not all(
        a.extracted_content for a in attachments
    ):
        left_out.add(FILES_LEFT_OUT)
    if message.sender == "human":
        node.attachments = [_as_text_file(each) for each in attachments if each.extracted_content]
        if has_files and not node.text.strip():
            node.text = ONLY_A_FILE
        node.role = "user" if node.text.strip() or node.attachments else None
    elif message.sender == "assistant" and (node.text.strip() or has_tools):
        node.role, node.text = "assistant", node.text if node.text.strip() else _ONLY_TOOLS


def _artifact(block: _Block) -> str:
    """Returns the document that a tool call wrote, or the new passage if it changed one."""
    if block.type != "tool_use" or not isinstance(given := block.input, dict):
        return ""
    if block.name == "create_file":
        return document_text(given.get("path"), None, given.get("file_text"))
    if block.name != "artifacts":
        return ""
    if given.get("command") == "update":
        return document_text("Changed passage", None, given.get("new_str"))
    return document_text(given.get("title"), given.get("type"), given.get("content"))


def _as_text_file(attachment: _Attachment) -> AttachmentRecord:
    name, text = (attachment.file_name or "attachment")[:60], attachment.extracted_content or ""
    return AttachmentRecord(
        id=str(uuid4()),
        name=name if name.endswith(".txt") else f"{name}.txt",
        media_type="text/plain",
        for_model_type="text/plain",
        tokens=estimate_tokens(text),
        text=text,
    )
