"""Stores the attachments of an imported chat."""

import re
from dataclasses import replace
from uuid import uuid5

from agent_worker.portability.importing.source import ImportFile
from agent_worker.portability.job import Job
from agent_worker.portability.layout import AttachmentRecord
from shared.attachments import insert_attachment, own_attachments
from shared.chats import Attachment
from shared.notes.writing import lock_owner
from shared.plugins.attachments import screen_attachment
from shared.plugins.hooks import Screen
from shared.text import clean, estimate_tokens

_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f/\\]|^\.+$")


def read_attachment(job: Job, source: ImportFile, record: AttachmentRecord) -> tuple[bytes, bytes]:
    """Returns an attachment's original bytes, and the form of it that is sent to models."""
    if record.text is not None:
        return record.text.encode(), record.text.encode()
    settings = job.settings
    file = source.read(record.file or "", settings.max_attachment_bytes, "ANABRANCH_MAX_ATTACHMENT_BYTES")
    most = max(settings.max_attachment_bytes, settings.max_note_text_bytes)
    return file, source.read(record.for_model or "", most, "ANABRANCH_MAX_NOTE_TEXT_BYTES")


async def store_attachment(
    job: Job, screen: Screen, record: AttachmentRecord, file: bytes, for_model: bytes
) -> Attachment:
    # The id is the same for each message that has the file, and for each attempt of the job.
    attachment_id, name = uuid5(job.id, record.id), _NOT_IN_A_NAME.sub("_", record.name)
    attachment = Attachment(attachment_id, name, record.media_type, len(file), record.tokens)
    if not attachment.is_image:
        text = clean(for_model.decode(errors="replace"))
        attachment, for_model = replace(attachment, tokens=estimate_tokens(text)), text.encode()
    attachment, rewritten = await screen_attachment(screen, attachment, for_model)
    if rewritten is not None:
        file = for_model = rewritten
    async with job.transaction() as conn:
        await lock_owner(conn, job.user_id)
        if stored := await own_attachments(conn, job.user_id, [attachment_id]):
            return stored[attachment_id]
        await insert_attachment(
            conn,
            job.user_id,
            attachment,
            job.settings,
            stored_bytes=len(file) + len(for_model),
            file=file,
            for_model=for_model,
            for_model_type=record.for_model_type,
            unread=record.unread,
        )
        job.progress.counts.attachments += 1
    return attachment
