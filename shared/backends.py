"""The connections and child processes that every service holds."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from redis.asyncio import Redis
from sqlalchemy import delete, false, func, select

from shared.background import in_background
from shared.bus.commands import command, execute
from shared.bus.connections import connection_pool, using_redis
from shared.bus.nodes import Nodes
from shared.bus.subscriber import Subscriber
from shared.db.engine import Database
from shared.db.schema import check_schema
from shared.db.tables import secrets
from shared.errors import Unavailable
from shared.schema_checks import SchemaChecks
from shared.settings import Settings

_REDIS_CONNECTIONS = 8


@dataclass(frozen=True, slots=True)
class Backends:
    settings: Settings
    db: Database
    # For jobs and wake-ups. Turns' events go through the bus, which may be the same server.
    redis: Redis
    bus: Nodes
    subscriber: Subscriber
    schemas: SchemaChecks

    async def check_postgres(self) -> None:
        """Raises unless Postgres accepts writes and has disk space. No data is changed."""
        async with self.db.transaction(seconds=2) as conn:
            await conn.execute(delete(secrets).where(false()))
            # With so little memory the series spills into a temporary file, which a full disk refuses.
            await conn.execute(select(func.set_config("work_mem", "64kB", True)))
            await conn.execute(select(func.count()).select_from(func.generate_series(1, 5000)))

    async def check_redis(self) -> None:
        """Raises unless Redis accepts a write. One that is full, or a replica, would still answer a ping."""
        async with using_redis():
            await self.redis.set("anabranch:ready", "", px=1)
        if self.settings.events_url:
            await execute(self.bus, command("SET", b"anabranch:ready", "", "PX", 1))
            if any(node.is_unavailable for node in self.bus.primaries):
                raise Unavailable("Redis")


@asynccontextmanager
async def open_backends(settings: Settings) -> AsyncIterator[Backends]:
    async with AsyncExitStack() as stack:
        db = Database(settings)
        stack.push_async_callback(db.close)
        pool = connection_pool(settings.redis_url, _REDIS_CONNECTIONS)
        stack.push_async_callback(pool.disconnect)
        await check_schema(db)
        bus = Nodes(settings.events_url or settings.redis_url)
        stack.push_async_callback(bus.close)
        if settings.events_url:
            await bus.read_slots()
            await stack.enter_async_context(in_background(bus.watch()))
        subscriber = Subscriber(bus)
        await stack.enter_async_context(in_background(subscriber.run()))
        schemas = SchemaChecks()
        stack.push_async_callback(schemas.close)
        yield Backends(settings, db, Redis(connection_pool=pool), bus, subscriber, schemas)
