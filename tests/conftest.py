"""Real Postgres and Redis for every test. A test gets a database of its own, cloned from a migrated one."""

import itertools
from urllib.parse import urlsplit

import asyncpg
import pytest
from redis.asyncio import Redis

from shared.backends import open_backends
from shared.db.migrate import migrate
from shared.settings import Settings
from tests.support.servers import running_servers
from tests.support.waiting import entered_aside

_numbers = itertools.count()


@pytest.fixture(scope="session")
def servers():
    with running_servers() as servers:
        yield servers


@pytest.fixture(scope="session")
async def new_database(servers):
    """Makes a database and gives its URL: migrated, or with `empty=True` not."""
    admin = await asyncpg.connect(servers.postgres_url)

    async def create(name, template):
        await admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return urlsplit(servers.postgres_url)._replace(path=f"/{name}").geturl()

    async def new_database(empty=False):
        return await create(f"test_{next(_numbers)}", "template0" if empty else "migrated")

    await migrate(await create("migrated", "template0"))
    yield new_database
    await admin.close()


@pytest.fixture(scope="session")
def new_settings(servers, new_database):
    """Makes settings for a fresh database and a Redis database that is emptied first."""
    redis_databases = itertools.cycle(range(16))

    async def new_settings(**overrides):
        redis_url = urlsplit(servers.redis_url)._replace(path=f"/{next(redis_databases)}").geturl()
        async with Redis.from_url(redis_url) as redis:
            await redis.flushdb()
        defaults = {"internal_token": "internal-token-of-the-tests", "drain_seconds": 0}
        return Settings(database_url=await new_database(), redis_url=redis_url, **defaults | overrides)

    return new_settings


@pytest.fixture
async def settings(new_settings):
    return await new_settings()


@pytest.fixture
async def backends(settings):
    async with entered_aside(open_backends(settings)) as backends:
        yield backends
