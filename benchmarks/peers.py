"""LiteLLM's proxy and Aegra, each in an environment of its own, on loopback."""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from anabranch.local.ports import free_port
from anabranch.local.process import Process
from benchmarks.ours import fresh_stores
from benchmarks.rig import Ask, Rig

PACKAGES = {
    "litellm": ["litellm[proxy]"],
    "aegra": ["aegra-api", "langchain-openai", "uvloop", "httptools"],
}

_MASTER_KEY = "sk-benchmark-master-key-0123456789"
_GRAPH = """
import os

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(model="paced", base_url=os.environ["RIG_URL"], api_key="none", streaming=True)


async def answer(state: MessagesState):
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
"""


@dataclass
class Contender:
    ask: Ask
    pids: list[int]


def install(folder: Path, python: str) -> dict[str, str]:
    """Gives the version of each. An environment that is already in the folder is used as it is."""
    uv, versions = os.environ.get("UV", "uv"), {}
    for name, packages in PACKAGES.items():
        if not (environment := folder / name).exists():
            # pyenv hides the versions that are not chosen, and uv would then download one.
            chosen = os.environ | {"PYENV_VERSION": python}
            subprocess.run([uv, "venv", "--quiet", "--python", python, environment], check=True, env=chosen)
            subprocess.run(
                [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", environment, *packages],
                check=True,
            )
        show = f"from importlib.metadata import version; print(version({packages[0].split('[')[0]!r}))"
        versions[name] = subprocess.check_output([environment / "bin/python", "-c", show], text=True).strip()
    return versions


@asynccontextmanager
async def run_litellm(rig: Rig, environments: Path, processes: int) -> AsyncIterator[Contender]:
    port, folder = free_port(), environments / "litellm"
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
    command = [folder / "bin/litellm", "--config", "config.yaml", "--num_workers", str(processes)]
    # By default it kills a worker that takes over 5 s to load.
    command += ["--timeout_worker_healthcheck", "120"]

    async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
        body = {"model": "paced", "stream": True, "messages": [{"role": "user", "content": message}]}
        headers = {"Authorization": f"Bearer {_MASTER_KEY}"}
        return await http.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body, headers=headers)

    settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    async with _serving(rig, folder, command, port, "/health/liveliness", settings) as pid:
        yield Contender(ask, [pid])


@asynccontextmanager
async def run_aegra(rig: Rig, environments: Path, processes: int) -> AsyncIterator[Contender]:
    port, folder = free_port(), environments / "aegra"
    (folder / "graph.py").write_text(_GRAPH)
    (folder / "aegra.json").write_text(json.dumps({"graphs": {"agent": "./graph.py:graph"}}))

    async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
        async with http.post(f"http://127.0.0.1:{port}/threads", json={}, raise_for_status=True) as created:
            thread = (await created.json())["thread_id"]
        messages = [{"role": "user", "content": message}]
        body = {"assistant_id": "agent", "input": {"messages": messages}, "stream_mode": ["messages-tuple"]}
        return await http.post(f"http://127.0.0.1:{port}/threads/{thread}/runs/stream", json=body)

    with fresh_stores() as stores:
        settings = {
            "RIG_URL": rig.url,
            "DATABASE_URL": stores.postgres.url,
            "REDIS_URL": stores.redis.url,
            "REDIS_BROKER_ENABLED": "true",
            "N_JOBS_PER_WORKER": "200",
            "REDIS_MAX_CONNECTIONS": "2000",
            "LOG_LEVEL": "WARNING",
        }
        command = [folder / "bin/uvicorn", "aegra_api.main:app"]
        if processes > 1:
            # Two that start on an empty database would both migrate it.
            async with _serving(rig, folder, command, port, "/health", settings):
                command = [*command, "--workers", str(processes)]
        async with _serving(rig, folder, command, port, "/health", settings) as pid:
            yield Contender(ask, [pid, stores.postgres.pid, stores.redis.pid])


@asynccontextmanager
async def _serving(
    rig: Rig, folder: Path, command: list[str | Path], port: int, health: str, settings: dict[str, str]
) -> AsyncIterator[int]:
    server = Process(folder.name, folder)
    environment = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.defpath}", "HOME": str(folder), **settings}
    server.spawn([*command, "--host", "127.0.0.1", "--port", str(port)], cwd=folder, env=environment)
    try:
        async with asyncio.timeout(180):
            while not await _answers(rig, f"http://127.0.0.1:{port}{health}"):
                server.check()
                await asyncio.sleep(0.2)
        yield server.pid
    finally:
        await asyncio.to_thread(server.stop)


async def _answers(rig: Rig, url: str) -> bool:
    with suppress(aiohttp.ClientError):
        async with rig.http.get(url) as response:
            return response.ok
    return False
