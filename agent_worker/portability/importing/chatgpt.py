"""Reads a conversation of ChatGPT's export. It has no published schema, so every field may be missing.

Chats come from `conversations.json`, or `conversations-000.json` and onward. Thoughts become reasoning, a
canvas and its edits are written into the answer, and citations become links. Files, tool calls and results,
hidden messages and custom instructions are left out.
"""

import re
from bisect import bisect
from collections import defaultdict
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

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
from agent_worker.portability.layout import ChatRecord
from shared.text import clean

# Private-use characters enclose a citation or a name, and mark the sentence that a citation is for.
_REFERENCE = re.compile("\ue200[^\ue200\ue201]*\ue201|【\\d+(?::\\d+)?†[^【】]*】|[\ue200-\ue206]")
_ENTITY = re.compile('\ue200\\w*entity\ue202\\["[^"]*", ?"([^"]*)"')


class _Reference(Struct):
    matched_text: str | None = None
    # What to show in its place, as Markdown.
    alt: str | None = None


class _Page(Struct):
    title: str | None = None
    url: str | None = None


class _Citation(Struct):
    """A citation as older exports have it, by the place of its marker in the text."""

    start_ix: int | None = None
    metadata: _Page | None = None


class _Update(Struct):
    replacement: str | None = None


class _Canvas(Struct):
    name: str | None = None
    type: str | None = None
    content: str | None = None
    updates: list[_Update] = []


class _Metadata(Struct):
    is_visually_hidden_from_conversation: bool | None = None
    model_slug: str | None = None
    default_model_slug: str | None = None
    content_references: list[_Reference | None] | None = None
    citations: list[_Citation | None] | None = None
    attachments: list[Any] | None = None


class _Thought(Struct):
    content: str | None = None


class _Content(Struct):
    parts: list[Any] | None = None
    text: str | None = None
    thoughts: list[_Thought] | None = None


class _Author(Struct):
    role: str | None = None


class _Message(Struct):
    author: _Author = field(default_factory=_Author)
    recipient: str | None = None
    content: _Content | None = None
    metadata: _Metadata | None = None
    create_time: VendorTime = None


class _Node(Struct):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(Struct):
    mapping: dict[str, _Node]
    id: str | None = None
    conversation_id: str | None = None
    title: str | None = None
    create_time: VendorTime = None
    update_time: VendorTime = None
    current_node: str | None = None
    default_model_slug: str | None = None


def read_chat(fields: dict[str, Any]) -> tuple[ChatRecord, list[str]]:
    """Converts a ChatGPT conversation to a chat record. Also returns notices about omitted parts."""
    conversation = msgspec.convert(fields, _Conversation)
    nodes, left_out = [], set[str]()
    for node_id, given in conversation.mapping.items():
        nodes.append(VendorNode(id=node_id, parent_id=given.parent))
        if given.message:
            _fill(nodes[-1], given.message, conversation.default_model_slug, left_out)
    return chat_of(
        nodes,
        vendor="chatgpt",
        chat_id=conversation.conversation_id or conversation.id,
        title=conversation.title,
        created=conversation.create_time,
        updated=conversation.update_time,
        leaf_id=conversation.current_node,
        left_out=left_out,
    )


def _fill(node: VendorNode, message: _Message, default_model: str | None, left_out: set[str]) -> None:
    content, metadata, role = (
        message.content or _Content(),
        message.metadata or _Metadata(),
        message.author.role,
    )
    node.time = time_from(message.create_time)
    if metadata.is_visually_hidden_from_conversation:
        return
    # A part is text, or an object: a picture, a sound, or the words that were spoken.
    parts = [part.get("text") if isinstance(part, dict) else part for part in content.parts or ()]
    if has_files := bool(metadata.attachments) or not all(isinstance(part, str) for part in parts):
        left_out.add(FILES_LEFT_OUT)
    text = "\n\n".join(part for part in [*parts, content.text] if part and isinstance(part, str))
    if (
        role == "assistant"
        and (message.recipient or "").startswith("canmore.")
        and (written := _canvas(text))
    ):
        node.role, node.text = "assistant", written
    elif role == "tool" or message.recipient not in (None, "all"):
        left_out.add(TOOLS_LEFT_OUT)
    elif role not in ("system", "user", "assistant"):
        left_out.add(UNKNOWN_LEFT_OUT)
    elif role == "user" and (text.strip() or has_files):
        node.role, node.text = "user", text if text.strip() else ONLY_A_FILE
    elif role == "assistant":
        node.reasoning = "\n\n".join(each.content for each in content.thoughts or () if each.content)
        if text.strip():
            node.role, node.text = "assistant", _with_links(text, metadata)
            # "auto" leaves the choice to ChatGPT, and is no model.
            named = (metadata.model_slug, metadata.default_model_slug, default_model)
            node.model = next((name for name in named if name and name != "auto"), None)


def _canvas(call: str) -> str:
    """Returns the document that a call wrote in the canvas, or the new passages if it changed one."""
    try:
        canvas = msgspec.json.decode(call, type=_Canvas)
    except msgspec.DecodeError:
        return ""
    changes = (document_text("Changed passage", None, each.replacement) for each in canvas.updates)
    return clean(
        "\n\n".join(filter(None, [document_text(canvas.name, canvas.type, canvas.content), *changes]))
    )


def _with_links(text: str, metadata: _Metadata) -> str:
    """Replaces each of ChatGPT's citation markers by a Markdown link or a name, or else removes it."""
    # There is one for each place in the text, so a source that is cited twice is listed twice.
    links: dict[str | None, list[str | None]] = defaultdict(list)
    for each in filter(None, reversed(metadata.content_references or [])):
        links[each.matched_text].append(each.alt)
    pages = {each.start_ix: each.metadata for each in metadata.citations or () if each}
    emoji = [each.start() for each in re.finditer("[\U00010000-\U0010ffff]", text)] if pages else []

    def readable(reference: re.Match[str]) -> str:
        if links[reference[0]] and (link := links[reference[0]].pop()):
            return link
        # Some exports count places as JavaScript does, where an emoji takes two.
        page = pages.get(reference.start()) or pages.get(reference.start() + bisect(emoji, reference.start()))
        if page and page.url and page.url.startswith(("http://", "https://")):
            title = re.sub(r"[][\s]+", " ", page.title or page.url).strip()
            return f" ([{title}]({quote(page.url, safe=':/?#@!$&*+,;=%')}))"
        return entity[1] if (entity := _ENTITY.match(reference[0])) else ""

    return _REFERENCE.sub(readable, text)
