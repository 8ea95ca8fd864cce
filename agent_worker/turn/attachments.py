"""Puts attachments into a transcript: an image by reference, and a document as text, marked as data."""

from collections.abc import Iterable
from dataclasses import replace
from uuid import UUID

from sqlalchemy import Integer, LargeBinary, Uuid, column, func, select, values
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.transcript import Transcript
from agent_worker.providers.streamed_body import ImageSource, StoredImage
from agent_worker.tools.read_attachment import TOOL_NAME, marked_as_data, reader_of
from agent_worker.tools.tool import Tool
from agent_worker.turn.claim import Claim
from shared.chats import Attachment, Message, Part, Text
from shared.chats.columns import attachments_from
from shared.chats.tree import walk_up
from shared.db.attachment_tables import attachments
from shared.db.rows import Row
from shared.db.tables import chat_messages, chats
from shared.memory_budget import budget_for
from shared.settings import Settings
from shared.settings.models import ModelSettings
from shared.text import to_json

# Providers refuse a request with many more, or with their bytes.
_IMAGES_SHOWN = 20
_START_TOKENS = 300
_LABEL_TOKENS = 80
# No text has more bytes of UTF-8 than this to an estimated token.
_BYTES_PER_TOKEN = 4


def with_token_limits(message: Message, budget: int, whole_tokens: int, *, vision: bool) -> Message:
    """Sets each attachment's token limit. Documents stay whole while they fit half of `budget`."""
    if not message.attachments:
        return message
    parts: list[Part] = [part for part in message.parts if not isinstance(part, Attachment)]
    room = budget // 2
    for attachment in message.attachments:
        tokens = attachment.tokens
        if attachment.is_image:
            tokens = tokens if vision else 0
        else:
            if tokens > min(room, whole_tokens):
                tokens = min(_START_TOKENS, whole_tokens, room // len(message.attachments))
            room -= tokens
        parts.append(replace(attachment, tokens=tokens + _LABEL_TOKENS))
    return replace(message, parts=parts)


async def load_attachments(
    conn: AsyncConnection,
    claim: Claim,
    transcript: Transcript,
    model: ModelSettings,
    settings: Settings,
    images: ImageSource,
) -> dict[str, Tool]:
    """Loads the transcript's attachments. Returns the `read_attachment` tool if the chat has documents."""
    documents = await _documents_on_path(conn, claim)
    await _fill_in(conn, transcript, images)
    budget = budget_for(model, settings.memory_tokens)
    return {TOOL_NAME: reader_of(documents, budget, settings.max_tool_result_bytes)} if documents else {}


async def with_images_loaded(
    conn: AsyncConnection, messages: Iterable[Message], model: ModelSettings, images: ImageSource
) -> list[Message]:
    """Returns messages that hold no document, such as tool results, with their images ready to be sent."""
    copies = [with_token_limits(each, 0, 0, vision=model.vision) for each in messages]
    await _fill_in(conn, Transcript(None, [], copies, ""), images)
    return copies


async def _fill_in(conn: AsyncConnection, transcript: Transcript, images: ImageSource) -> None:
    """Replaces each attachment by text or an image reference, within the limit in its `tokens`."""
    messages = [message for message in transcript.messages() if message.attachments]
    attached = [each for message in messages for each in message.attachments]
    shown = [each for each in attached if each.is_image and each.tokens > _LABEL_TOKENS][-_IMAGES_SHOWN:]
    stored = await _read(conn, [*shown, *(each for each in attached if not each.is_image)])
    # The same image may be on several messages, so it is the parts that are counted.
    is_shown = {id(each) for each in shown}
    for message in messages:
        parts: list[Part] = []
        origin = "The tool returned" if message.result else "The user attached"
        for each in message.attachments:
            row = stored.get((each.id, each.tokens))
            if each.is_image:
                parts += _image(each, row if id(each) in is_shown else None, origin, images)
            else:
                parts += _text(each, row, origin)
        if result := message.result:
            # A provider takes a result's text in one piece, followed by its images.
            text = "".join(part.text for part in parts if isinstance(part, Text))
            result = replace(result, content=f"{result.content}\n\n{text}".strip())
            message.parts = [result, *(part for part in parts if isinstance(part, Attachment))]
        else:
            message.parts = [*parts, *(part for part in message.parts if not isinstance(part, Attachment))]


async def _documents_on_path(conn: AsyncConnection, claim: Claim) -> list[Attachment]:
    """Returns the documents on the chat's active path, oldest first, even those of summarised messages."""
    message, chat_id = chat_messages.c, claim.chat_id
    has_some = (message.chat_id == chat_id) & message.attachments.is_not(None)
    oldest = select(func.min(message.id)).where(has_some).correlate(None).scalar_subquery()
    leaf = select(chats.c.leaf_id).where(chats.c.id == chat_id).scalar_subquery()
    query = (
        select(message.attachments)
        .where(has_some, walk_up(claim.history_before or leaf, oldest=oldest))
        .order_by(message.id)
    )
    found = (each for listed in await conn.scalars(query) for each in attachments_from(listed))
    return list({each.id: each for each in found if not each.is_image}.values())


async def _read(conn: AsyncConnection, wanted: Iterable[Attachment]) -> dict[tuple[UUID, int], Row]:
    """Reads each image's size and type, and as much of each document as its token limit allows."""
    sizes = {
        (each.id, each.tokens, 0 if each.is_image else (each.tokens - _LABEL_TOKENS) * _BYTES_PER_TOKEN)
        for each in wanted
    }
    if not sizes:
        return {}
    asked = values(column("id", Uuid), column("tokens", Integer), column("bytes", Integer), name="asked")
    asked = asked.data(list(sizes))
    query = select(
        *asked.c["id", "tokens"],
        *attachments.c["for_model_type", "unread"],
        func.substr(attachments.c.for_model, 1, asked.c.bytes, type_=LargeBinary).label("start"),
        func.octet_length(attachments.c.for_model).label("size"),
    ).join_from(asked, attachments, attachments.c.id == asked.c.id)
    return {(row.id, row.tokens): row for row in await conn.execute(query)}


def _image(image: Attachment, row: Row | None, origin: str, source: ImageSource) -> list[Part]:
    if row is None:
        return [Text(f"[{origin} the image {to_json(image.name)}, which you cannot see.]\n\n")]
    label = Text(f"[{origin} the image {to_json(image.name)}.]\n\n")
    return [
        label,
        StoredImage(image.id, image.name, row.for_model_type, row.size, image.tokens, source=source),
    ]


def _text(document: Attachment, row: Row | None, origin: str) -> list[Part]:
    if row is None:
        return [Text(f"[{origin} the file {to_json(document.name)}, which is gone.]\n\n")]
    lines = [marked_as_data(document, row.start.decode(errors="ignore"))]
    if len(row.start) < row.size:
        lines.append(f"[That is only the start of a long file. Read it by page with {TOOL_NAME}.]")
    if row.unread:
        lines.append(f"[The file was only partly read. {row.unread}]")
    return [Text("\n".join(lines) + "\n\n")]
