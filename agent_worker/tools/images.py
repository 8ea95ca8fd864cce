"""Stores an image that a tool has returned as an attachment of its result."""

import asyncio
from dataclasses import dataclass
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from uuid import uuid4

from agent_worker.tools.tool import ToolContext, ToolResult
from shared.attachments import insert_attachment
from shared.chats import Attachment
from shared.fair_queue import FairQueue
from shared.images.process import scale_down
from shared.notes.writing import lock_owner
from shared.plugins.api import Image
from shared.text import clean

# Each image is scaled in a process of its own. The tool's deadline bounds the wait.
_SCALING = FairQueue(2, per_tenant=1)


@dataclass(slots=True, kw_only=True)
class ImageResult(ToolResult):
    image: Attachment


async def store_image(context: ToolContext, image: Image) -> ImageResult:
    """Raises `ApiError` if the image cannot be read, or the user has no room for it."""
    settings = context.backends.settings
    async with _SCALING.slot(context.user_id):
        with TemporaryFile() as file:
            await asyncio.to_thread(file.write, image.data)
            file.seek(0)
            scaled = await scale_down(file, settings)
    name = f"image.{PurePosixPath(scaled.media_type).name}"
    attachment = Attachment(uuid4(), name, scaled.media_type, len(image.data), scaled.tokens)
    async with context.backends.db.transaction() as conn:
        await lock_owner(conn, context.user_id)
        await insert_attachment(
            conn,
            context.user_id,
            attachment,
            settings,
            stored_bytes=len(image.data) + len(scaled.data),
            file=image.data,
            for_model=scaled.data,
            for_model_type=scaled.data_type,
        )
    return ImageResult(clean(image.text), image=attachment)
