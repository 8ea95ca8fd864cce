"""A throwaway Postgres and Redis, and an empty database in them for each test."""

import itertools
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
from redis.asyncio import Redis as RedisClient

from anabranch.local.postgres import Postgres
from anabranch.local.redis import Redis
from shared.db.migrate import migrate

_TEMPLATE = "migrated"
_REDIS_DATABASES = 16
_STATEMENT_SECONDS = 120


@contextmanager
def local_servers() -> Iterator[tuple[str, str]]:
    """Runs the servers of `anabranch dev` in a temporary folder. Yields the URLs of Postgres and Redis."""
    with ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="anabranch-test-", dir=_folder_in_memory())
        folder = Path(stack.enter_context(temporary))
        postgres, redis = Postgres(folder / "postgres", fsync=False), Redis(folder / "redis")
        for server in (postgres, redis):
            stack.callback(server.stop)
            server.start()
        yield postgres.url, redis.url


def _folder_in_memory() -> Path | None:
    # Hundreds of databases are made and dropped, which would keep a disk busy.
    folder = Path("/dev/shm")
    return folder if folder.is_dir() and shutil.disk_usage(folder).free > 6 * 2**30 else None


class Databases:
    """Hands out empty databases. Those of Postgres are cloned from one that `prepare` has migrated."""

    def __init__(self, superuser_url: str, redis_url: str) -> None:
        self._postgres_url, self._redis_url = superuser_url, redis_url
        self._numbers = itertools.count()
        self._redis_numbers = itertools.cycle(range(_REDIS_DATABASES))

    async def prepare(self) -> None:
        async with self._superuser() as conn:
            # A login hashes the password 4,096 times by default, and the tests log in thousands of times.
            await conn.execute("SET scram_iterations = 1")
            await conn.execute(f"ALTER ROLE CURRENT_USER PASSWORD '{urlsplit(self._postgres_url).password}'")
        await migrate(await self._create(_TEMPLATE, "template0"))

    async def new_postgres(self, empty: bool = False) -> str:
        """Makes a database, which is migrated unless `empty`, and returns its URL."""
        return await self._create(f"test_{next(self._numbers)}", "template0" if empty else _TEMPLATE)

    async def drop_postgres(self, url: str) -> None:
        """Drops a database. Right after its test that is quick, since its files are in the page cache."""
        async with self._superuser() as conn:
            await conn.execute(f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")

    async def new_redis(self) -> str:
        """Empties the next of Redis's databases, and returns its URL."""
        url = _with_database(self._redis_url, next(self._redis_numbers))
        async with RedisClient.from_url(url) as redis:
            await redis.flushdb()
        return url

    async def _create(self, name: str, template: str) -> str:
        async with self._superuser() as conn:
            await conn.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return _with_database(self._postgres_url, name)

    @asynccontextmanager
    async def _superuser(self) -> AsyncIterator[asyncpg.Connection]:
        conn = await asyncpg.connect(self._postgres_url, command_timeout=_STATEMENT_SECONDS)
        try:
            yield conn
        finally:
            await conn.close()


def _with_database(url: str, name: str | int) -> str:
    return urlsplit(url)._replace(path=f"/{name}").geturl()
