"""Runs an import. Its position in the file is committed with the data, so a retry resumes there."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice

from anyio import to_thread

from agent_worker.portability.importing.chats import NewChat, prepare_chat, store_chats
from agent_worker.portability.importing.memories import MEMORY_NAME, store_memory
from agent_worker.portability.importing.notes import store_note
from agent_worker.portability.importing.schedules import SCHEDULE_NAME, store_schedule
from agent_worker.portability.importing.screening import screen_chat, screened_name
from agent_worker.portability.importing.source import Entry, ImportFile
from agent_worker.portability.job import Job
from agent_worker.portability.layout import ChatRecord, MemoryRecord, NoteRecord, ScheduleRecord
from shared.errors import ApiError, Conflict, Invalid, NotFound, TooLarge
from shared.jobs import Skipped
from shared.plugins.hooks import Hooks, Screen
from shared.plugins.running import context_for
from shared.settings.base import MIB

_BATCH_ENTRIES = 200
_BATCH_BYTES = 8 * MIB
# Errors that concern one chat or note, which is then skipped. Any other error stops the attempt.
_SKIPPABLE = (Conflict, Invalid, NotFound, TooLarge)


async def import_file(job: Job) -> None:
    source = await to_thread.run_sync(ImportFile, job)
    screen = Hooks(job.settings).screen(job.user_id, context_for(job.user_id))
    job.progress.total, position = source.total, job.progress.position
    async for batch in _batches(islice(source.entries(), position, None)):
        job.progress.done = source.done
        await _store(job, source, screen, batch, position)
        position += len(batch)
        await job.report()
    await job.finish()


async def _batches(entries: Iterator[Entry]) -> AsyncIterator[list[Entry]]:
    """Yields the entries in batches. If the file is damaged, all entries before the damage are yielded."""

    def fill(batch: list[Entry]) -> None:
        size = 0
        while size < _BATCH_BYTES and len(batch) < _BATCH_ENTRIES and (entry := next(entries, None)):
            batch.append(entry)
            size += entry.size

    while True:
        batch: list[Entry] = []
        try:
            await to_thread.run_sync(fill, batch)
        except (Invalid, TooLarge):
            yield batch
            raise
        if not batch:
            return
        yield batch


async def _store(job: Job, source: ImportFile, screen: Screen, batch: list[Entry], start: int) -> None:
    """Stores a batch in the file's order. Chats that follow one another share a transaction."""
    waiting: list[NewChat] = []
    for position, entry in enumerate(batch, start + 1):
        record = await _prepared(job, source, screen, entry)
        if isinstance(record, NewChat):
            waiting.append(record)
            continue
        if waiting:
            await store_chats(job, waiting, position - 1)
            waiting = []
        if isinstance(record, Skipped):
            job.progress.skip(record.name, record.why)
        elif isinstance(record, MemoryRecord):
            async with job.transaction() as conn:
                await store_memory(conn, job, record, None)
                job.progress.position = position
        elif isinstance(record, ScheduleRecord):
            try:
                await store_schedule(job, screen, record, position)
            except _SKIPPABLE as refusal:
                job.progress.skip(SCHEDULE_NAME, _why(refusal))
        else:
            try:
                await store_note(job, source, record, position)
            except _SKIPPABLE as refusal:
                job.progress.skip(record.path, _why(refusal))
        job.progress.position = position
    if waiting:
        await store_chats(job, waiting, start + len(batch))


async def _prepared(
    job: Job, source: ImportFile, screen: Screen, entry: Entry
) -> NewChat | NoteRecord | MemoryRecord | ScheduleRecord | Skipped:
    if isinstance(entry.record, Skipped):
        return Skipped(await screened_name(screen, entry.record.name), entry.record.why)
    if isinstance(entry.record, MemoryRecord):
        try:
            return MemoryRecord(await screen.text("input", entry.record.text), entry.record.created_at)
        except _SKIPPABLE as refusal:
            return Skipped(MEMORY_NAME, _why(refusal))
    if not isinstance(entry.record, ChatRecord):
        return entry.record
    chat = NewChat(entry.record, entry.left_out)
    try:
        await screen_chat(screen, chat.record)
        await prepare_chat(job, source, screen, chat)
    except _SKIPPABLE as refusal:
        return Skipped(chat.name, _why(refusal))
    return chat


def _why(refusal: ApiError) -> str:
    return f"{refusal.message} (Setting: {refusal.setting})" if refusal.setting else refusal.message
