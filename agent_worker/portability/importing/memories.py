"""Stores imported memories, within the limits that hold for any other."""

from uuid import uuid4

from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.portability.job import Job
from agent_worker.portability.layout import MemoryRecord
from shared.errors import Conflict, Invalid, TooLarge
from shared.memories import Fact, add_memory

# What an import's report calls a memory that it has skipped.
MEMORY_NAME = "A memory"


async def store_memory(conn: AsyncConnection, job: Job, memory: MemoryRecord, message_id: int | None) -> None:
    new = Fact(uuid4(), memory.text)
    try:
        await add_memory(conn, job.user_id, new, message_id, job.settings, memory.created_at)
    except (Conflict, Invalid, TooLarge) as refusal:
        job.progress.skip(MEMORY_NAME, refusal.message)
