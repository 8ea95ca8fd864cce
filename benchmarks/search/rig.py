"""A gateway and an indexer as real processes."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import asyncpg

from anabranch.local.ports import free_port
from shared.db.migrate import migrate
from tests.support.client import JWT_SECRET, Client
from tests.support.processes import Cluster, ServiceProcess
from tests.support.servers import running_servers


@dataclass
class Rig:
    cluster: Cluster
    indexer: ServiceProcess
    sql: asyncpg.Connection
    data_dir: Path


@asynccontextmanager
async def open_rig(**settings: object) -> AsyncIterator[Rig]:
    with running_servers() as servers, tempfile.TemporaryDirectory() as folder:
        await migrate(servers.postgres_url)
        settings |= {
            "database_url": servers.postgres_url,
            "redis_url": servers.redis_url,
            "indexer_url": f"http://127.0.0.1:{free_port()}",
            "jwt_secret": JWT_SECRET,
            "model": "offline",
        }
        async with Cluster(Path(folder), **settings) as cluster:
            _, indexer = await cluster.start("gateway", "indexer")
            sql = await asyncpg.connect(servers.postgres_url)
            yield Rig(cluster, indexer, sql, Path(folder, "data"))
            await sql.close()


async def import_notes(user: Client, notes: dict[str, str]) -> None:
    """One at a time and then wait, as `anabranch notes sync` does."""
    for path, text in notes.items():
        await user.call("PUT", f"/v1/notes/{path}", content=text)
    await wait_for_index(user)


async def wait_for_index(user: Client, poll_seconds: float = 0.2) -> None:
    async with asyncio.timeout(1800):
        while (index := await user.get("/v1/index"))["pending"]:
            assert not index["embedder_error"], index
            await asyncio.sleep(poll_seconds)
    assert not index["failed"], index
