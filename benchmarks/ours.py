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
from uuid import uuid4

import aiohttp
import asyncpg
import psutil

from anabranch.local.ports import free_port
from anabranch.local.postgres import Postgres
from anabranch.local.redis import Redis
from benchmarks.rig import Ask, Rig
from shared.db.migrate import migrate
from tests.support.client import JWT_SECRET, token_for
from tests.support.processes import Cluster

METRICS_TOKEN = "benchmark"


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
    def pids(self) -> list[int]:
        services = [process.pid for process in self.cluster.processes if process.alive]
        return [*services, self.stores.postgres.pid, self.stores.redis.pid]

    def asker(self, user_id: str | None = None, **body: object) -> Ask:
        """Without a user, each turn is a new user's, so that no limit for one user is met."""
        url = self.cluster.of("gateway")[0].url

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
    rig: Rig, *kinds: str, commit: str | None = None, toml: str = "", **settings: object
) -> AsyncIterator[Ours]:
    """With `commit`, runs that commit's source in place of the checkout's."""
    with fresh_stores() as stores:
        await (asyncio.to_thread(_install, commit, stores) if commit else migrate(stores.postgres.url))
        (stores.folder / "anabranch.toml").write_text(toml)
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


def cpu_seconds(pids: list[int]) -> float:
    """User and system time of these processes and all their descendants, living or reaped."""
    seconds = 0.0
    for pid in pids:
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
