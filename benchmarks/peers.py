"""Installs and runs the peers, as one process each, on loopback. Their own code is in `peer_apps`."""

import asyncio
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import aiohttp
import asyncpg

from anabranch.local.conda import conda_prefix
from anabranch.local.folders import cache_dir
from anabranch.local.ports import LOOPBACK, free_port
from anabranch.local.process import Process
from benchmarks.lived_in import EXCHANGES, Chat, Server
from benchmarks.ours import Stores, fresh_stores
from benchmarks.rig import Rig

_NODE = "nodejs 22.*"
_APPS = Path(__file__).parent / "peer_apps"


@dataclass
class Peer:
    name: str
    # Pinned, with the peer's own package first.
    packages: list[str]
    installer: Callable[[list[str], Path], None]
    # Takes the rig and the folder that holds the packages.
    run: Callable[[Rig, Path], AbstractAsyncContextManager[Server]]

    def install(self) -> Path:
        """Installs the packages into the cache, unless they are there, and returns their folder."""
        folder = cache_dir() / "peers" / hashlib.sha256(" ".join(self.packages).encode()).hexdigest()[:12]
        if not (complete := folder / ".complete").exists():
            self.installer(self.packages, folder)
            complete.touch()
        return folder


def _install_for_python(packages: list[str], folder: Path) -> None:
    uv = os.environ.get("UV", "uv")
    subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", folder, *packages], check=True)


def _install_for_node(packages: list[str], folder: Path) -> None:
    programs = conda_prefix(_NODE) / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    options = ["--loglevel=error", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(folder)]
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([programs / "npm", "install", *options, *packages], check=True, env=environment)


@asynccontextmanager
async def _run_agno(rig: Rig, folder: Path) -> AsyncIterator[Server]:
    async def new_chat() -> Chat:
        form = {"user_id": uuid4().hex, "session_id": uuid4().hex, "stream": "true"}

        async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
            return await http.post(f"{url}/agents/agent/runs", data=form | {"message": message})

        async def rewind() -> None:
            # Its API deletes only whole sessions.
            statement = "DELETE FROM ai.agno_runs WHERE session_id = $1 AND run_index >= $2"
            await sql.execute(statement, form["session_id"], EXCHANGES)

        return Chat(ask, rewind)

    command = [folder / "bin/uvicorn", "agno_app:app", "--app-dir", _APPS, "--no-access-log"]
    # By default it closes a connection after 5 s, which races with the rig's next request on it.
    command += ["--timeout-keep-alive", "60"]
    with fresh_stores() as stores:
        async with _serving(rig, stores, command) as (url, pid, sql):
            yield Server(new_chat, {"Agno": pid, "Postgres": stores.postgres.pid})


@asynccontextmanager
async def _run_ai_sdk(rig: Rig, folder: Path) -> AsyncIterator[Server]:
    async def new_chat() -> Chat:
        chat_id = uuid4().hex

        async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
            return await http.post(url, json={"chatId": chat_id, "text": message})

        async def rewind() -> None:
            later = "SELECT position FROM messages WHERE chat_id = $1 ORDER BY position OFFSET $2"
            statement = f"DELETE FROM messages WHERE chat_id = $1 AND position IN ({later})"
            await sql.execute(statement, chat_id, 2 * EXCHANGES)

        return Chat(ask, rewind)

    # Node looks for packages beside the program.
    command = [conda_prefix(_NODE) / "bin/node", shutil.copy(_APPS / "ai_sdk_server.mjs", folder)]
    with fresh_stores() as stores:
        async with _serving(rig, stores, command) as (url, pid, sql):
            yield Server(new_chat, {"Node": pid, "Postgres": stores.postgres.pid, "Redis": stores.redis.pid})


@asynccontextmanager
async def _serving(
    rig: Rig, stores: Stores, command: list[str | Path]
) -> AsyncIterator[tuple[str, int, asyncpg.Pool]]:
    """Starts a peer, and yields its URL, its process id and a connection to its database."""
    server, port = Process("peer", stores.folder), free_port()
    url = f"http://{LOOPBACK}:{port}"
    environment = rig.environment | {
        "PATH": os.defpath,
        "HOME": str(stores.folder),
        "RIG_URL": rig.url,
        "DATABASE_URL": stores.postgres.url,
        "REDIS_URL": stores.redis.url,
        "AGNO_TELEMETRY": "false",
        "NODE_ENV": "production",
    }
    server.spawn([*command, "--host", LOOPBACK, "--port", str(port)], cwd=stores.folder, env=environment)
    try:
        async with asyncio.timeout(180):
            while not await _answers(rig, f"{url}/health"):
                server.check()
                await asyncio.sleep(0.2)
        async with asyncpg.create_pool(stores.postgres.url, min_size=1, max_size=1) as sql:
            yield url, server.pid, sql
    finally:
        await asyncio.to_thread(server.stop)


async def _answers(rig: Rig, url: str) -> bool:
    with suppress(aiohttp.ClientError):
        async with rig.http.get(url) as response:
            return response.ok
    return False


_AGNO = ["agno[os]==3.1.10", "openai==3.77.0", "psycopg[binary]==3.3.11", "sqlalchemy[asyncio]==2.1.10"]
_AGNO += ["fastapi==0.170.8", "uvicorn==0.58.0", "uvloop==0.24.0", "httptools==0.9.0"]
_AI_SDK = ["ai@6.0.347", "@ai-sdk/openai-compatible@2.0.92", "resumable-stream@2.2.13"]
_AI_SDK += ["redis@6.4.0", "pg@8.23.1"]

PEERS = {
    "agno": Peer("Agno", _AGNO, _install_for_python, _run_agno),
    "ai-sdk": Peer("AI SDK", _AI_SDK, _install_for_node, _run_ai_sdk),
}
