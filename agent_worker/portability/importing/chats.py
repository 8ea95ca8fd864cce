"""Stores imported chats, many to a transaction, and leaves alone those that the user has already."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice
from uuid import UUID, uuid5

from anyio import to_thread
from sqlalchemy import Table, bindparam, column, func, insert, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.portability.importing.rows import Columns, check_chat, drop_open_calls, origin_of, rows_of
from agent_worker.portability.importing.source import Source
from agent_worker.portability.job import Job
from agent_worker.portability.layout import AttachmentRecord, ChatRecord
from shared.attachments import own_attachments
from shared.db.attachment_tables import attachments
from shared.db.columns import Json
from shared.db.tables import chat_messages, chats, feedback
from shared.errors import Invalid, TooLarge
from shared.messages import Attachment
from shared.notes.writing import charge, lock_owner
from shared.text import clean, estimate_tokens

_ROWS_AT_ONCE = 2000
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f/\\]|^\.+$")
_IS_HERE = "It is here already."
_IS_HERE_BUT_SHORTER = "It is here already, with fewer messages. Purge it to import it again."
_PROMPT_LEFT_OUT = "The chat was imported without its system prompt, which only an admin may give here."
_OPEN_CALLS_LEFT_OUT = "The chat was imported without the tool calls that had no result yet."
# Postgres's classes of error for a bad value, a broken constraint and a value past its limits.
_BAD_VALUE_STATES = ("22", "23", "54")


@dataclass(slots=True)
class NewChat:
    record: ChatRecord
    left_out: list[str]
    # By the ids of their records.
    attachments: dict[str, Attachment] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.record.title or "Untitled"


async def prepare_chat(job: Job, source: Source, chat: NewChat) -> None:
    """Checks a chat and stores its attachments, which expire by themselves unless the chat follows."""
    check_chat(chat.record, job.settings)
    if drop_open_calls(chat.record):
        chat.left_out.append(_OPEN_CALLS_LEFT_OUT)
    root = chat.record.messages[0]
    if root.content and not _may_give_a_prompt(job):
        root.content = ""
        chat.left_out.append(_PROMPT_LEFT_OUT)
    wanted = {each.id: each for message in chat.record.messages for each in message.attachments}
    if not wanted:
        return
    async with job.db.connection() as conn:
        if await _here_already(conn, job.user_id, [chat]):
            return
    for record in wanted.values():
        try:
            file, for_model = await to_thread.run_sync(_read_attachment, job, source, record)
        except (Invalid, TooLarge) as error:
            chat.left_out.append(f"The chat was imported without an attachment. {error.message}")
        else:
            chat.attachments[record.id] = await _store_attachment(job, record, file, for_model)


def _may_give_a_prompt(job: Job) -> bool:
    return job.claim.admin or not any(agent.prompt for agent in job.settings.agent_catalogue().values())


async def store_chats(job: Job, batch: list[NewChat], position: int) -> None:
    """Stores the chats that end at this position of the file. One that Postgres refuses is skipped."""
    try:
        async with job.transaction() as conn:
            await _insert_chats(conn, job, batch)
            job.progress.position = position
    except DBAPIError as error:
        # Anything else, such as a deadlock, is no fault of a chat's, and the next attempt may get past it.
        if not getattr(error.orig, "sqlstate", "").startswith(_BAD_VALUE_STATES):
            raise
        if len(batch) == 1:
            job.progress.skip(
                batch[0].name, "It holds a value that cannot be stored, such as an overlong id."
            )
            job.progress.position = position
            return
        for own_position, chat in enumerate(batch, position - len(batch) + 1):
            await store_chats(job, [chat], own_position)


async def _insert_chats(conn: AsyncConnection, job: Job, batch: list[NewChat]) -> None:
    here, new = await _here_already(conn, job.user_id, batch), []
    for chat in batch:
        record = chat.record
        if length := here.get(origin_of(record)) or here.get(record.id):
            job.progress.skip(chat.name, _IS_HERE_BUT_SHORTER if length < len(record.messages) else _IS_HERE)
            continue
        here[origin_of(record)] = len(record.messages)
        new.append(chat)
        job.progress.counts.chats += 1
        job.progress.counts.messages += len(record.messages) - 1
        for why in dict.fromkeys(chat.left_out):
            job.progress.skip(chat.name, why)
    await _give_up_taken_keys(conn, job.user_id, [chat.record for chat in new])
    chat_ids = await _new_ids(conn, chats, len(new))
    message_ids = iter(await _new_ids(conn, chat_messages, sum(len(chat.record.messages) for chat in new)))
    rows = [
        rows_of(
            chat.record,
            job.user_id,
            chat_id,
            [*islice(message_ids, len(chat.record.messages))],
            chat.attachments,
        )
        for chat, chat_id in zip(new, chat_ids, strict=True)
    ]
    await _insert(conn, chats, (each.chat for each in rows))
    await _insert(conn, chat_messages, (row for each in rows for row in each.messages))
    await _insert(conn, feedback, (row for each in rows for row in each.feedback))


async def _here_already(conn: AsyncConnection, user_id: str, batch: list[NewChat]) -> dict[str, int]:
    """Finds the chats that began here or were imported before, and gives how many messages each has."""
    names = {name for chat in batch for name in (chat.record.id, origin_of(chat.record))}
    uids = []
    for name in names:
        with suppress(ValueError):
            uids.append(UUID(name))
    length = select(func.count()).where(chat_messages.c.chat_id == chats.c.id).scalar_subquery()
    own = select(length).where(chats.c.user_id == user_id)
    imported = await conn.execute(own.add_columns(chats.c.origin).where(chats.c.origin.in_(names)))
    begun_here = await conn.execute(own.add_columns(chats.c.uid).where(chats.c.uid.in_(uids)))
    return {str(name): count for count, name in (*imported, *begun_here)}


async def _give_up_taken_keys(conn: AsyncConnection, user_id: str, records: list[ChatRecord]) -> None:
    """Where a client has given another chat the same name, it goes on with that one."""
    if named := [record for record in records if record.key is not None and not record.deleted_at]:
        in_use = select(chats.c.key).where(chats.c.user_id == user_id, chats.c.deleted_at.is_(None))
        taken = set(await conn.scalars(in_use.where(chats.c.key.in_([record.key for record in named]))))
        for record in named:
            record.key = None if record.key in taken else record.key
            taken.add(record.key)


async def _new_ids(conn: AsyncConnection, table: Table, count: int) -> list[int]:
    series = func.generate_series(1, count)
    return sorted(await conn.scalars(select(func.nextval(f"{table.name}_id_seq")).select_from(series)))


async def _insert(conn: AsyncConnection, table: Table, rows: Iterable[Columns]) -> None:
    """Sends rows as JSON, which takes one parameter however many they are. Other keys are passed over."""
    remaining = iter(rows)
    while some := list(islice(remaining, _ROWS_AT_ONCE)):
        columns = [column(name, table.c[name].type) for name in some[0] if name in table.c]
        given = func.jsonb_to_recordset(bindparam("rows", type_=Json)).table_valued(*columns)
        names, values = [each.name for each in columns], select(given.render_derived(with_types=True))
        await conn.execute(insert(table).from_select(names, values), {"rows": some})


def _read_attachment(job: Job, source: Source, record: AttachmentRecord) -> tuple[bytes, bytes]:
    """Gives an attachment's file, and what a model is given of it."""
    if record.text is not None:
        return record.text.encode(), record.text.encode()
    settings = job.settings
    file = source.read(record.file or "", settings.max_attachment_bytes, "ANABRANCH_MAX_ATTACHMENT_BYTES")
    most = max(settings.max_attachment_bytes, settings.max_note_text_bytes)
    return file, source.read(record.for_model or "", most, "ANABRANCH_MAX_NOTE_TEXT_BYTES")


async def _store_attachment(job: Job, record: AttachmentRecord, file: bytes, for_model: bytes) -> Attachment:
    # The id is the same for each message that has the file, and for each attempt of the job.
    attachment_id, name = uuid5(job.id, record.id), _NOT_IN_A_NAME.sub("_", record.name)
    attachment = Attachment(attachment_id, name, record.media_type, len(file), record.tokens)
    if not attachment.is_image:
        text = clean(for_model.decode(errors="replace"))
        attachment, for_model = replace(attachment, tokens=estimate_tokens(text)), text.encode()
    async with job.transaction() as conn:
        await lock_owner(conn, job.user_id)
        if stored := await own_attachments(conn, job.user_id, [attachment_id]):
            return stored[attachment_id]
        await charge(conn, job.user_id, len(file) + len(for_model), job.settings.user_note_bytes)
        await conn.execute(
            insert(attachments).values(
                id=attachment_id,
                user_id=job.user_id,
                name=name,
                media_type=record.media_type,
                size=len(file),
                file=file,
                for_model=for_model,
                for_model_type=record.for_model_type,
                tokens=attachment.tokens,
                unread=record.unread,
                stored_bytes=len(file) + len(for_model),
                expires_at=func.now() + timedelta(seconds=job.settings.unused_attachment_seconds),
            )
        )
        job.progress.counts.attachments += 1
    return attachment
