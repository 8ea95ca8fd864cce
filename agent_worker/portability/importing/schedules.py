"""Stores an imported schedule, paused, so that a file alone starts no turn."""

from uuid import uuid4

from sqlalchemy import Text, cast, exists, func, insert, select

from agent_worker.portability.job import Job
from agent_worker.portability.layout import ScheduleRecord
from shared.db.schedule_tables import schedules
from shared.db.tables import chats
from shared.errors import Conflict, Invalid
from shared.plugins.hooks import Screen
from shared.sizes import check_size

# What an import's report calls a schedule that it has skipped.
SCHEDULE_NAME = "A schedule"
_IMPORTED = {"code": "imported", "message": "It was imported. Resume it if it is to run here."}


async def store_schedule(job: Job, screen: Screen, record: ScheduleRecord, position: int) -> None:
    """Adds a schedule, unless the user has one with its time of creation. Resuming checks its times."""
    check_size("Its message", record.message, job.settings, "max_schedule_message_bytes")
    message, own = await screen.text("input", record.message), schedules.c.user_id == job.user_id
    async with job.transaction() as conn:
        if await conn.scalar(select(exists().where(own, schedules.c.created_at == record.created_at))):
            raise Conflict("schedule_exists", "It is here already.")
        if (await conn.execute(select(func.count()).where(own))).scalar_one() >= job.settings.user_schedules:
            why = "You have as many schedules as you may."
            raise Conflict("schedule_limit", why, setting="ANABRANCH_USER_SCHEDULES")
        chat_id = None
        if record.chat_origin:
            is_it = func.coalesce(chats.c.origin, cast(chats.c.uid, Text)) == record.chat_origin
            chat = select(chats.c.uid).where(chats.c.user_id == job.user_id, is_it).limit(1)
            if not (chat_id := await conn.scalar(chat.with_for_update(read=True, key_share=True))):
                raise Invalid("missing_chat", "Its chat was not imported.")
        new = insert(schedules).values(
            id=uuid4(),
            user_id=job.user_id,
            message=message,
            cron=record.cron,
            at=record.at,
            timezone=record.timezone,
            agent=record.agent,
            chat_id=chat_id,
            pause_reason=_IMPORTED,
            created_at=record.created_at,
        )
        await conn.execute(new)
        job.progress.position = position
