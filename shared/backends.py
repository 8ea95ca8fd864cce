"""The connections that every service holds."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from redis.asyncio import Redis
from sqlalchemy import text

from shared.background import in_background
from shared.bus.connections import connection_pool, using_redis
from shared.bus.jobs import Jobs
from shared.bus.subscriber import Subscriber
from shared.db.engine import Database
from shared.db.schema import check_schema
from shared.settings import Settings

_REDIS_CONNECTIONS = 8


@dataclass(frozen=True, slots=True)
class Backends:
    settings: Settings
    db: Database
    redis: Redis
    subscriber: Subscriber
    jobs: Jobs

    async def check_postgres(self) -> None:
        async with self.db.connection(seconds=2) as conn:
            await conn.execute(text("SELECT 1"))

    async def check_redis(self) -> None:
        async with using_redis():
            await self.redis.ping()


@asynccontextmanager
async def open_backends(settings: Settings) -> AsyncIterator[Backends]:
    async with AsyncExitStack() as stack:
        db = Database(settings)
        stack.push_async_callback(db.close)
        pool = connection_pool(settings.redis_url, _REDIS_CONNECTIONS)
        stack.push_async_callback(pool.disconnect)
        await check_schema(db)
        subscriber = Subscriber(pool)
        await stack.enter_async_context(in_background(subscriber.run()))
        yield Backends(settings, db, Redis(connection_pool=pool), subscriber, Jobs(pool, subscriber))
