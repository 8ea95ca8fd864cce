"""The peers, each in an environment of its own and on loopback. Their own code is in `peer_apps`."""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

import aiohttp
import asyncpg

from anabranch.local.conda import conda_prefix
from anabranch.local.ports import free_port
from anabranch.local.process import Process
from benchmarks.lived_in import EXCHANGES, PAST_TOKENS, Chat, Server
from benchmarks.ours import fresh_stores
from benchmarks.rig import Rig, answer_of

# Aegra needs this Python or a later one.
_PYTHON = "3.12"
_NODE = "nodejs 24.*"
_APPS = Path(__file__).parent / "peer_apps"
_MASTER_KEY = "sk-benchmark-master-key-0123456789"


@dataclass
class Peer:
    name: str
    # Installs into a folder, unless an earlier run has, and gives the version.
    install: Callable[[Path], str]
    # Takes the rig, that folder and a number of processes.
    run: Callable[[Rig, Path, int], AbstractAsyncContextManager[Server]]


def _install_for_python(packages: list[str], folder: Path) -> str:
    if not (version := folder / "version").exists():
        uv = os.environ.get("UV", "uv")
        # pyenv hides the versions that are not chosen, and uv would then download one.
        chosen = os.environ | {"PYENV_VERSION": _PYTHON}
        subprocess.run(
            [uv, "venv", "--quiet", "--clear", "--python", _PYTHON, folder], check=True, env=chosen
        )
        subprocess.run(
            [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *packages], check=True
        )
        show = f"from importlib.metadata import version; print(version({packages[0].split('[')[0]!r}))"
        version.write_bytes(subprocess.check_output([folder / "bin/python", "-c", show]).strip())
    return version.read_text()


def _install_for_node(packages: list[str], folder: Path) -> str:
    programs = conda_prefix(_NODE) / "bin"
    if not (version := folder / "version").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            [programs / "npm", "install", "--silent", "--no-audit", "--prefix", folder, *packages],
            check=True,
            env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        )
        manifest = folder / "node_modules" / packages[0] / "package.json"
        version.write_text(json.loads(manifest.read_text())["version"])
    return version.read_text()


@asynccontextmanager
async def _run_agno(rig: Rig, folder: Path, processes: int) -> AsyncIterator[Server]:
    async def new_chat() -> Chat:
        # Without the events of its steps, it streams only the answer.
        form = {"user_id": uuid4().hex, "session_id": uuid4().hex, "stream": "true", "stream_events": "false"}

        async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
            return await http.post(f"{url}/agents/agent/runs", data=form | {"message": message})

        async def rewind() -> None:
            # Its API deletes only whole sessions.
            statement = "DELETE FROM ai.agno_runs WHERE session_id = $1 AND run_index >= $2"
            await sql.execute(statement, form["session_id"], EXCHANGES)

        return Chat(ask, rewind)

    with fresh_stores() as stores:
        command = [folder / "bin/uvicorn", "agno_app:app", "--app-dir", _APPS, "--no-access-log"]
        settings = {"DATABASE_URL": stores.postgres.url}
        async with (
            _uvicorn(rig, command, processes, settings) as (url, pid),
            asyncpg.create_pool(stores.postgres.url, min_size=1, max_size=1) as sql,
        ):
            yield Server(new_chat, {"Agno": pid, "Postgres": stores.postgres.pid})


@asynccontextmanager
async def _run_ai_sdk(rig: Rig, folder: Path, processes: int) -> AsyncIterator[Server]:
    # Node looks for packages beside the program.
    program = shutil.copy(_APPS / "ai_sdk_server.mjs", folder)
    command = [conda_prefix(_NODE) / "bin/node", program, "--workers", str(processes)]
    with fresh_stores() as stores:
        settings = {"REDIS_URL": stores.redis.url, "NODE_ENV": "production"}
        async with _serving(rig, command, "/", settings) as (url, pid):
            yield _without_a_store(url, {"Node": pid, "Redis": stores.redis.pid})


@asynccontextmanager
async def _run_litellm(rig: Rig, folder: Path, processes: int) -> AsyncIterator[Server]:
    config = {
        "model_list": [
            {
                "model_name": "paced",
                "litellm_params": {"model": "openai/paced", "api_base": rig.url, "api_key": "none"},
            }
        ],
        "general_settings": {"master_key": _MASTER_KEY},
        "litellm_settings": {"telemetry": False},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [folder / "bin/litellm", "--config", folder / "config.yaml", "--num_workers", str(processes)]
    # By default it kills a worker that takes over 5 s to load.
    command += ["--timeout_worker_healthcheck", "120"]
    settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    async with _serving(rig, command, "/health/liveliness", settings) as (url, pid):
        yield _without_a_store(url, {"LiteLLM": pid})


@asynccontextmanager
async def _run_aegra(rig: Rig, folder: Path, processes: int) -> AsyncIterator[Server]:
    async def new_chat() -> Chat:
        async with rig.http.post(f"{url}/threads", json={}, raise_for_status=True) as created:
            thread = (await created.json())["thread_id"]

        async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
            messages = [{"role": "user", "content": message}]
            body = {
                "assistant_id": "agent",
                "input": {"messages": messages},
                "stream_mode": ["messages-tuple"],
            }
            return await http.post(f"{url}/threads/{thread}/runs/stream", json=body)

        return Chat(ask, rewind=None)

    (folder / "aegra.json").write_text(json.dumps({"graphs": {"agent": f"{_APPS}/aegra_graph.py:graph"}}))
    with fresh_stores() as stores:
        settings = {
            "AEGRA_CONFIG": str(folder / "aegra.json"),
            "DATABASE_URL": stores.postgres.url,
            "REDIS_URL": stores.redis.url,
            "REDIS_BROKER_ENABLED": "true",
            "N_JOBS_PER_WORKER": "200",
            "REDIS_MAX_CONNECTIONS": "2000",
            "LOG_LEVEL": "WARNING",
        }
        command = [folder / "bin/uvicorn", "aegra_api.main:app", "--no-access-log"]
        async with _uvicorn(rig, command, processes, settings) as (url, pid):
            yield Server(new_chat, {"Aegra": pid, "Postgres": stores.postgres.pid, "Redis": stores.redis.pid})


def _without_a_store(url: str, pids: dict[str, int]) -> Server:
    exchange = [
        {"role": "user", "content": "An earlier question"},
        {"role": "assistant", "content": answer_of(PAST_TOKENS)},
    ]

    async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
        messages = [*exchange * EXCHANGES, {"role": "user", "content": message}]
        body = {"model": "paced", "stream": True, "messages": messages}
        headers = {"Authorization": f"Bearer {_MASTER_KEY}"}
        return await http.post(f"{url}/v1/chat/completions", json=body, headers=headers)

    async def new_chat() -> Chat:
        return Chat(ask, rewind=None)

    return Server(new_chat, pids, stores_chats=False)


@asynccontextmanager
async def _uvicorn(
    rig: Rig, command: list[str | Path], processes: int, settings: dict[str, str]
) -> AsyncIterator[tuple[str, int]]:
    if processes > 1:
        # Two that start on an empty database would both make its tables.
        async with _serving(rig, command, "/health", settings):
            command = [*command, "--workers", str(processes), "--timeout-worker-healthcheck", "120"]
    async with _serving(rig, command, "/health", settings) as started:
        yield started


@asynccontextmanager
async def _serving(
    rig: Rig, command: list[str | Path], health: str, settings: dict[str, str]
) -> AsyncIterator[tuple[str, int]]:
    """Gives the server's URL and its process id."""
    with tempfile.TemporaryDirectory(prefix="anabranch-peer-") as home:
        server, port, programs = Process("peer", Path(home)), free_port(), Path(command[0]).parent
        url = f"http://127.0.0.1:{port}"
        environment = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "HOME": home, "RIG_URL": rig.url}
        server.spawn(
            [*command, "--host", "127.0.0.1", "--port", str(port)], cwd=home, env=environment | settings
        )
        try:
            async with asyncio.timeout(180):
                while not await _answers(rig, url + health):
                    server.check()
                    await asyncio.sleep(0.2)
            yield url, server.pid
        finally:
            await asyncio.to_thread(server.stop)


async def _answers(rig: Rig, url: str) -> bool:
    with suppress(aiohttp.ClientError):
        async with rig.http.get(url) as response:
            return response.ok
    return False


_FAST_SERVER = ["uvloop", "httptools"]
_AGNO = ["agno[os]", "openai", "psycopg[binary]", "sqlalchemy[asyncio]", *_FAST_SERVER]
_AI_SDK = ["ai", "@ai-sdk/openai-compatible", "resumable-stream", "redis"]
_AEGRA = ["aegra-api", "langchain-openai", *_FAST_SERVER]

PEERS = {
    "agno": Peer("Agno", partial(_install_for_python, _AGNO), _run_agno),
    "ai-sdk": Peer("AI SDK", partial(_install_for_node, _AI_SDK), _run_ai_sdk),
    "aegra": Peer("Aegra", partial(_install_for_python, _AEGRA), _run_aegra),
    "litellm": Peer("LiteLLM", partial(_install_for_python, ["litellm[proxy]"]), _run_litellm),
}
