"""Anabranch as the benchmarks run it: real processes with default settings, on stores of their own."""

import asyncio
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import aiohttp
import asyncpg
import psutil

from anabranch.local.ports import free_port
from anabranch.local.postgres import Postgres
from anabranch.local.redis import Redis
from benchmarks.rig import Ask, Rig
from gateway.auth.keys import create_key
from shared.db.engine import Database
from shared.db.migrate import migrate
from shared.settings import Settings
from tests.support.client import JWT_SECRET, Client, token_for
from tests.support.pgbouncer import PgBouncer
from tests.support.processes import Cluster

METRICS_TOKEN = "benchmark"
# The release that the checkout is compared with.
RELEASE, RELEASE_COMMIT = "release 0.2.0", "fc25e5949040fdb69f09a75aa2634298304d31f5"


@dataclass
class Stores:
    folder: Path
    postgres: Postgres
    redis: Redis


@dataclass
class Ours:
    stores: Stores
    cluster: Cluster
    sql: asyncpg.Connection

    @property
    def url(self) -> str:
        return str(self.cluster.of("gateway")[0].url)

    @property
    def pids(self) -> dict[str, int]:
        services = {process.kind: process.pid for process in self.cluster.processes if process.alive}
        return services | {"Postgres": self.stores.postgres.pid, "Redis": self.stores.redis.pid}

    async def create_key(self, name: str, admin: bool = False) -> str:
        db = Database(Settings(database_url=self.stores.postgres.url))
        try:
            async with db.transaction() as conn:
                return await create_key(conn, name, admin=admin)
        finally:
            await db.close()

    async def operator(self) -> Client:
        return Client(self.cluster.http, self.url, "root", await self.create_key("root", admin=True))

    def asker(self, user_id: str | None = None, **body: object) -> Ask:
        """Without a user, each turn is a new user's, so that no limit for one user is met."""
        url = self.url

        async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
            headers = {"Authorization": f"Bearer {token_for(user_id or uuid4().hex)}"}
            return await http.post(f"{url}/v1/turns", json={"message": message, **body}, headers=headers)

        return ask


@contextmanager
def fresh_stores() -> Iterator[Stores]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="anabranch-bench-")))
        stores = Stores(folder, Postgres(folder / "postgres"), Redis(folder / "redis"))
        for server in (stores.postgres, stores.redis):
            stack.callback(server.stop)
            server.start()
        yield stores


@asynccontextmanager
async def run_ours(
    rig: Rig,
    *kinds: str,
    commit: str | None = None,
    toml: str = "",
    pgbouncer: bool = False,
    **settings: object,
) -> AsyncIterator[Ours]:
    """With `commit`, runs that commit's source in place of the checkout's."""
    with fresh_stores() as stores, ExitStack() as stack:
        await (asyncio.to_thread(_install, commit, stores) if commit else migrate(stores.postgres.url))
        (stores.folder / "anabranch.toml").write_text(toml)
        if pgbouncer:
            pooler = PgBouncer(stores.folder / "pgbouncer", stores.postgres.url)
            stack.callback(pooler.stop)
            pooler.start()
            settings["database_url"] = pooler.url
        settings = {
            "database_url": stores.postgres.url,
            "redis_url": stores.redis.url,
            "indexer_url": f"http://127.0.0.1:{free_port()}",
            "model": "paced",
            "openai_base_url": rig.url,
            "openai_api_key": "none",
            "jwt_secret": JWT_SECRET,
            "metrics_token": METRICS_TOKEN,
        } | settings
        sql = await asyncpg.connect(stores.postgres.url)
        try:
            async with Cluster(stores.folder, **settings) as cluster:
                with patch.dict(os.environ, rig.environment):
                    await cluster.start(*kinds)
                yield Ours(stores, cluster, sql)
        finally:
            await sql.close()


def _install(commit: str, stores: Stores) -> None:
    """The services start in the stores' folder, so Python takes the source that is unpacked there."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=stores.folder, check=True)
    environment = os.environ | {"ANABRANCH_DATABASE_URL": stores.postgres.url}
    subprocess.run(
        [sys.executable, "-m", "anabranch", "migrate"], cwd=stores.folder, env=environment, check=True
    )


def cpu_seconds(pids: dict[str, int]) -> dict[str, float]:
    """Returns the user and system time of each named process, with its descendants, living or reaped."""
    seconds = dict.fromkeys(pids, 0.0)
    for name, pid in pids.items():
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                seconds[name] += times.user + times.system + times.children_user + times.children_system
    return seconds


def cpu_seconds_since(before: dict[str, float], pids: dict[str, int]) -> dict[str, float]:
    return {name: seconds - before[name] for name, seconds in cpu_seconds(pids).items()}
