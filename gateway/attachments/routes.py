"""The routes that upload and download an attachment."""

from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID, uuid4

from fastapi import Query, Request, Response
from sqlalchemy import ColumnElement, LargeBinary, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.attachments.names import checked_name, name_with_ending
from gateway.attachments.storing import store
from gateway.bodies import body_chunks
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.attachments import own_attachments
from shared.chats.views import AttachmentView
from shared.db.attachment_tables import attachments
from shared.errors import NotFound

router = api_router("attachments")

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@dataclass(slots=True)
class StoredAttachment(AttachmentView):
    unread: str | None
    """Which parts of a document are not in its text, and why."""


@dataclass(frozen=True, slots=True)
class _StoredFile:
    id: UUID

    async def size(self, conn: AsyncConnection) -> int:
        return int(await self._value(conn, attachments.c.size))

    async def read(self, conn: AsyncConnection, start: int, length: int) -> bytes:
        return bytes(
            await self._value(conn, func.substr(attachments.c.file, start + 1, length, type_=LargeBinary))
        )

    async def _value(self, conn: AsyncConnection, column: ColumnElement[Any]) -> Any:
        if (value := await conn.scalar(select(column).where(attachments.c.id == self.id))) is None:
            raise NotFound("attachment")
        return value


@router.post(
    "/v1/attachments", status_code=201, openapi_extra={"requestBody": {"required": True, "content": _FILE}}
)
async def add_attachment(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    name: Annotated[str, Query(min_length=1, description="Its ending tells the type, as in `photo.png`.")],
) -> StoredAttachment:
    """Stores the request's body as a file, for a turn's `attachments`.

    The name's ending decides the type. If the ending is unknown, the request's `Content-Type` does. A name
    has at most 255 bytes and no control characters.

    PNG, JPEG, WebP, GIF and HEIC files are images, which need a model with `vision`. The model gets an
    upright copy of at most 1,568 pixels a side, on white and without metadata; of an animation, the first
    frame. A model request holds the newest 20 images on the active path. The model is told only the names of
    older ones, and a model without `vision` that continues the chat is told only names. An image over
    `ANABRANCH_MAX_IMAGE_PIXELS` is refused. Interlaced PNG, progressive JPEG, GIF, WebP and HEIC images are
    decoded whole, and must fit `ANABRANCH_IMAGE_MEMORY_BYTES` (enforced on Linux), whose default is enough
    for about 20 megapixels. A gateway scales two images at a time, and a worker sends the images of 32
    model requests at a time. One organisation gets at most one and four of those places.

    Any other type that notes take is a document, and is read as a note is; TIFF and BMP by OCR. The upload
    waits for that for up to a minute. It needs the indexer, except for plain text of up to 256 KiB.

    An attachment is kept while any message has it, on any branch or in the bin. One that is never sent is
    removed after `ANABRANCH_UNUSED_ATTACHMENT_SECONDS`. The file, and the copy or text made from it, count
    towards `ANABRANCH_USER_NOTE_BYTES`. Uploads and downloads share a user's limits with those of notes.
    """
    name = checked_name(name_with_ending(name, request.headers.get("content-type")))
    most = gateway.settings.max_attachment_bytes
    chunks = body_chunks(request, most, "an attachment", "ANABRANCH_MAX_ATTACHMENT_BYTES")
    async with gateway.transfers.on_disk(user.id, chunks) as file:
        stored, unread = await store(gateway, user, uuid4(), name, file)
    return StoredAttachment(stored.id, stored.name, stored.media_type, stored.size, unread)


@router.get("/v1/attachments/{attachment_id}", response_class=Response, responses={200: {"content": _FILE}})
async def get_attachment(gateway: CurrentGateway, user: CurrentUser, attachment_id: UUID) -> Response:
    """Returns the file as it was uploaded, with headers that make a browser save it and never run it."""
    async with gateway.db.connection() as conn:
        attachment = (await own_attachments(conn, user.id, [attachment_id])).get(attachment_id)
    if attachment is None:
        raise NotFound("attachment")
    # Only an image's media type is sent, since only that was verified against the bytes.
    media_type = attachment.media_type if attachment.is_image else "application/octet-stream"
    return await gateway.transfers.file(user.id, _StoredFile(attachment.id), attachment.name, media_type)
