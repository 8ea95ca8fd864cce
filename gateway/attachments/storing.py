"""Validates an attachment, converts it for the model (to text or a smaller image), and stores both."""

import asyncio
import io
from dataclasses import dataclass
from typing import IO
from uuid import UUID

from prometheus_client import Counter
from sqlalchemy import delete

from gateway.attachments import names
from gateway.auth.authenticator import User
from gateway.state import Gateway
from shared.attachments import insert_attachment, own_attachments
from shared.chats import Attachment
from shared.db.note_tables import upload_pieces
from shared.errors import Invalid
from shared.images.process import scale_down
from shared.notes.content import FileText, checked_text
from shared.notes.encodings import decode
from shared.notes.indexer_client import IndexerClient
from shared.notes.pieces import PIECE_BYTES, send_in_pieces
from shared.notes.writing import lock_owner
from shared.plugins.attachments import screen_attachment
from shared.text import estimate_tokens

_STORE_SECONDS = 60

_STORED = Counter("anabranch_attachments", "Attachments that were stored.", ["kind"])


@dataclass(slots=True)
class _Prepared:
    media_type: str
    for_model: bytes
    for_model_type: str
    tokens: int
    unread: str | None = None


async def store(
    gateway: Gateway, user: User, attachment_id: UUID, name: str, file: IO[bytes]
) -> tuple[Attachment, str | None]:
    """Stores a file as an attachment. Returns it, and a description of any parts that were unreadable."""
    settings, user_id, size = gateway.settings, user.id, file.seek(0, io.SEEK_END)
    if not size:
        raise Invalid("unreadable", "The file is empty.")
    async with gateway.transfers.preparing.slot(user_id):
        file.seek(0)
        prepared = await (
            _image(gateway, user_id, file) if names.is_image(name) else _document(gateway, name, file)
        )
        attachment = Attachment(attachment_id, name, prepared.media_type, size, prepared.tokens)
        attachment, rewritten = await screen_attachment(
            gateway.screen_for(user), attachment, prepared.for_model
        )
        if rewritten is not None:
            file, size, prepared.for_model = io.BytesIO(rewritten), len(rewritten), rewritten
        file.seek(0)
        async with (
            gateway.transfers.storing(user_id, size),
            gateway.db.transaction(seconds=_STORE_SECONDS) as conn,
        ):
            await lock_owner(conn, user_id)
            # Two requests may bring the same inline file at once.
            if await own_attachments(conn, user_id, [attachment_id]):
                return attachment, prepared.unread
            await insert_attachment(
                conn,
                user_id,
                attachment,
                settings,
                stored_bytes=size + len(prepared.for_model),
                file=await send_in_pieces(conn, "file", file),
                for_model=await send_in_pieces(conn, "for_model", io.BytesIO(prepared.for_model)),
                for_model_type=prepared.for_model_type,
                unread=prepared.unread,
            )
            await conn.execute(delete(upload_pieces))
    _STORED.labels("image" if attachment.is_image else "document").inc()
    return attachment, prepared.unread


async def _image(gateway: Gateway, user_id: str, file: IO[bytes]) -> _Prepared:
    async with gateway.transfers.scaling.slot(user_id):
        image = await scale_down(file, gateway.settings)
    return _Prepared(image.media_type, image.data, image.data_type, image.tokens)


async def _document(gateway: Gateway, name: str, file: IO[bytes]) -> _Prepared:
    settings, start = gateway.settings, await asyncio.to_thread(file.read, PIECE_BYTES + 1)
    if names.is_plain_text(name) and len(start) <= PIECE_BYTES:
        text, unread = await asyncio.to_thread(decode, start)
        read = FileText(checked_text(text, settings.max_note_text_bytes), unread)
    else:
        file.seek(0)
        read = await IndexerClient(settings, gateway.http).read_file(names.ending_of(name), file)
    text_bytes, tokens = read.text.encode(), estimate_tokens(read.text)
    return _Prepared(names.media_type_of(name), text_bytes, "text/plain", tokens, read.unread)
