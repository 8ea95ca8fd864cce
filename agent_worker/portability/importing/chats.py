"""Stores imported chats in batches. A chat that already exists gets only the messages that it lacks."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from uuid import UUID

from anyio import to_thread
from sqlalchemy import BigInteger, Table, any_, bindparam, column, exists, func, insert, select, update
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.portability.importing.attachments import read_attachment, store_attachment
from agent_worker.portability.importing.matching import match_stored
from agent_worker.portability.importing.memories import store_memory
from agent_worker.portability.importing.rows import (
    ChatRows,
    Columns,
    check_chat,
    drop_open_calls,
    origin_of,
    rows_of,
    rows_to_add,
)
from agent_worker.portability.importing.source import ImportFile
from agent_worker.portability.job import Job
from agent_worker.portability.layout import ChatRecord
from shared.catalogue.store import has_published_prompt
from shared.chat_search import queue_chats
from shared.chats import Attachment
from shared.db.columns import Json
from shared.db.tables import chat_messages, chats, feedback, turns
from shared.errors import Invalid, TooLarge
from shared.owners import org_of
from shared.plugins.hooks import Screen
from shared.turns.state import IS_LIVE

_ROWS_AT_ONCE = 2000
_IS_HERE = "It is here already."
_IS_IN_THE_BIN = "It is in the bin, and the file has more messages. Restore it, and import the file again."
_IS_BUSY = "It is being answered, and the file has more messages. Import the file again when that has ended."
_NO_PARENT = "It is a sub-agent's chat, and the chat that gave the task is not here."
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
    # For a sub-agent's chat, the columns that follow from its parent, whatever the file says.
    inherited: Columns = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.record.title or "Untitled"


async def prepare_chat(job: Job, source: ImportFile, screen: Screen, chat: NewChat) -> None:
    """Validates an imported chat and stores its attachments, which expire if the chat is never stored."""
    check_chat(chat.record, job.settings)
    if drop_open_calls(chat.record):
        chat.left_out.append(_OPEN_CALLS_LEFT_OUT)
    root = chat.record.messages[0]
    if root.content and not await _may_give_a_prompt(job):
        root.content = ""
        chat.left_out.append(_PROMPT_LEFT_OUT)
    with_files = [message for message in chat.record.messages if message.attachments]
    if not with_files:
        return
    async with job.db.connection() as conn:
        if chat_id := _stored_id(await _here_already(conn, job.user_id, [chat]), chat):
            with_files = (await match_stored(conn, chat_id, chat.record)).lacking(chat.record)
    for record in {each.id: each for message in with_files for each in message.attachments}.values():
        try:
            file, for_model = await to_thread.run_sync(read_attachment, job, source, record)
        except (Invalid, TooLarge) as error:
            chat.left_out.append(f"The chat was imported without an attachment. {error.message}")
        else:
            chat.attachments[record.id] = await store_attachment(job, screen, record, file, for_model)


async def _may_give_a_prompt(job: Job) -> bool:
    if job.claim.admin:
        return True
    in_the_file = any(agent.prompt for agent in job.settings.agent_catalogue().values())
    async with job.db.connection() as conn:
        return not (in_the_file or await has_published_prompt(conn, org_of(job.user_id)))


async def store_chats(job: Job, batch: list[NewChat], position: int) -> None:
    """Stores a batch of chats, and `position` as the import's progress. Skips any that Postgres rejects."""
    try:
        async with job.transaction() as conn:
            await _insert_chats(conn, job, [chat for chat in batch if not chat.record.parent])
            if children := [chat for chat in batch if chat.record.parent]:
                await _insert_chats(conn, job, await _with_parents(conn, job, children))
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


async def _with_parents(conn: AsyncConnection, job: Job, children: list[NewChat]) -> list[NewChat]:
    """Links sub-agents' chats to the stored messages that asked for them, and skips those that have none."""
    linked, message = [], chat_messages.c
    for child in children:
        parent = child.record.parent
        assert parent
        chat_id = (await _chats_named(conn, job.user_id, {parent.chat})).get(parent.chat)
        asking = select(
            chats.c.id.label("parent_id"),
            message.id.label("parent_message_id"),
            func.least(chats.c.deleted_at, message.deleted_at).label("deleted_at"),
        ).where(chats.c.id == chat_id, chats.c.parent_id.is_(None), message.chat_id == chats.c.id)
        asking = asking.where(message.created_at == parent.message_created_at, message.role == "assistant")
        if found := (await conn.execute(asking.order_by(message.id).limit(1))).first():
            child.inherited = found._asdict() | {"private": True}
            linked.append(child)
        else:
            job.progress.skip(child.name, _NO_PARENT)
    return linked


async def _insert_chats(conn: AsyncConnection, job: Job, batch: list[NewChat]) -> None:
    here = await _here_already(conn, job.user_id, batch)
    # A file may have a chat twice. The first is stored, and the second is then here already.
    first: dict[str, NewChat] = {}
    for chat in batch:
        if not _stored_id(here, chat):
            first.setdefault(origin_of(chat.record), chat)
    here |= await _add_chats(conn, job, list(first.values()))
    for chat in batch:
        if first.get(origin_of(chat.record)) is not chat and (chat_id := _stored_id(here, chat)):
            await _add_messages(conn, job, chat, chat_id)


async def _add_chats(conn: AsyncConnection, job: Job, new: list[NewChat]) -> dict[str, int]:
    """Inserts new chats with their messages. Returns their row ids, keyed by their original ids."""
    for chat in new:
        job.progress.counts.chats += chat.record.parent is None
        _count(job, chat, len(chat.record.messages) - 1)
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
    await _insert(conn, chats, (each.chat | chat.inherited for each, chat in zip(rows, new, strict=True)))
    await _insert_messages(conn, job, rows)
    return {each.chat["origin"]: each.chat["id"] for each in rows}


async def _add_messages(conn: AsyncConnection, job: Job, chat: NewChat, chat_id: int) -> None:
    """Adds to a stored chat the messages that only the file has."""
    record, this_chat = chat.record, chats.c.id == chat_id
    # Only a chat that will change is locked, since its user then waits until the whole batch is stored.
    if not (await match_stored(conn, chat_id, record)).lacking(record):
        job.progress.skip(chat.name, _IS_HERE)
        return
    locked = (await conn.execute(select(chats).where(this_chat).with_for_update(key_share=True))).first()
    stored = await match_stored(conn, chat_id, record)
    if locked is None or not (lacking := stored.lacking(record)):
        job.progress.skip(chat.name, _IS_HERE if locked else "It was purged during the import.")
        return
    if locked.deleted_at or await conn.scalar(select(exists().where(turns.c.chat_id == chat_id, IS_LIVE))):
        job.progress.skip(chat.name, _IS_IN_THE_BIN if locked.deleted_at else _IS_BUSY)
        return

    was_active = {row["id"]: row["is_active"] for row in stored.rows}
    message_ids = await _new_ids(conn, chat_messages, len(lacking))
    rows = rows_to_add(record, stored, chat_id, message_ids, chat.attachments)
    # In this order, since a message may have only one active child at any time.
    for is_active in (False, True):
        if ids := [
            row["id"] for row in stored.rows if was_active[row["id"]] != row["is_active"] == is_active
        ]:
            changed = chat_messages.c.id == any_(bindparam("ids", ids, type_=ARRAY(BigInteger)))
            await conn.execute(update(chat_messages).where(changed).values(is_active=is_active))
    await _insert_messages(conn, job, [rows])
    changes: Columns = {"updated_at": max(locked.updated_at, record.updated_at)}
    if rows.chat["leaf_id"] != locked.leaf_id:
        changes |= rows.chat | {"memory": None, "agent": rows.chat["agent"] or locked.agent}
    await conn.execute(update(chats).where(this_chat).values(changes))
    _count(job, chat, len(lacking))


async def _insert_messages(conn: AsyncConnection, job: Job, rows: list[ChatRows]) -> None:
    await _insert(conn, chat_messages, (row for each in rows for row in each.messages))
    await _insert(conn, feedback, (row for each in rows for row in each.feedback))
    for message in (row for each in rows for row in each.messages):
        for memory in message["memories"]:
            await store_memory(conn, job, memory, message["id"])
    await queue_chats(conn, job.user_id, [each.messages[0]["chat_id"] for each in rows])


def _count(job: Job, chat: NewChat, messages: int) -> None:
    job.progress.counts.messages += messages
    for why in dict.fromkeys(chat.left_out):
        job.progress.skip(chat.name, why)


async def _here_already(conn: AsyncConnection, user_id: str, batch: list[NewChat]) -> dict[str, int]:
    """Finds the batch's chats that the user already has. Returns their row ids by their ids in the file."""
    names = {name for chat in batch for name in (chat.record.id, origin_of(chat.record))}
    return await _chats_named(conn, user_id, names)


async def _chats_named(conn: AsyncConnection, user_id: str, names: set[str]) -> dict[str, int]:
    uids = []
    for name in names:
        with suppress(ValueError):
            uids.append(UUID(name))
    own = select(chats.c.id).where(chats.c.user_id == user_id)
    imported = await conn.execute(own.add_columns(chats.c.origin).where(chats.c.origin.in_(names)))
    begun_here = await conn.execute(own.add_columns(chats.c.uid).where(chats.c.uid.in_(uids)))
    return {str(name): chat_id for chat_id, name in (*imported, *begun_here)}


def _stored_id(here: dict[str, int], chat: NewChat) -> int | None:
    return here.get(origin_of(chat.record)) or here.get(chat.record.id)


async def _give_up_taken_keys(conn: AsyncConnection, user_id: str, records: list[ChatRecord]) -> None:
    """Clears an imported chat's client-chosen `key` if another of the user's chats already uses it."""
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
    """Bulk-inserts rows through one JSON parameter. Keys that are not columns of `table` are ignored."""
    remaining = iter(rows)
    while some := list(islice(remaining, _ROWS_AT_ONCE)):
        columns = [column(name, table.c[name].type) for name in some[0] if name in table.c]
        given = func.jsonb_to_recordset(bindparam("rows", type_=Json)).table_valued(*columns)
        names, values = [each.name for each in columns], select(given.render_derived(with_types=True))
        await conn.execute(insert(table).from_select(names, values), {"rows": some})
