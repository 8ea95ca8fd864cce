"""Imports a ChatGPT export at two sizes, the second ten times the first: `python -m benchmarks.imports`."""

import argparse
import asyncio
import json
import random
import re
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil

from shared.db.migrate import migrate
from tests.support.client import JWT_SECRET, Client
from tests.support.processes import Cluster, ServiceProcess
from tests.support.servers import running_servers

MB = 10**6
NODES = 30
chance = random.Random(0)
WORDS = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(5000)]


def conversation() -> str:
    """Makes a chat of 30 messages, one in ten of them on a branch. Its id is left as `ID`."""
    ids, mapping = [str(uuid4()) for _ in range(NODES)], {}
    for number, node_id in enumerate(ids):
        parent = ids[number - (3 if number % 10 == 9 else 1)] if number else None
        text = " ".join(chance.choices(WORDS, k=450 if number % 2 else 40))
        message = {
            "id": node_id,
            "author": {"role": "assistant" if number % 2 else "user", "name": None, "metadata": {}},
            "create_time": 1.7e9 + number + 0.25,
            "update_time": None,
            "content": {"content_type": "text", "parts": [text]},
            "status": "finished_successfully",
            "weight": 1.0,
            "metadata": {"model_slug": "gpt-4o", "citations": [], "request_id": node_id, "parent_id": parent},
            "recipient": "all",
        }
        mapping[node_id] = {"id": node_id, "message": message, "parent": parent, "children": []}
    return json.dumps({"id": "ID", "title": "A chat", "mapping": mapping, "current_node": ids[-1]})


def write_export(path: Path, size: int) -> int:
    """Writes a conversations.json of this size, and gives the number of its chats."""
    samples, chats = [conversation() for _ in range(50)], 0
    with path.open("w") as file:
        while file.tell() < size:
            file.write(("," if chats else "[") + samples[chats % 50].replace("ID", str(chats), 1))
            chats += 1
        file.write("]")
    return chats


async def pieces_of(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(2**20):
            yield piece


def peak_mb(pid: int) -> float:
    """Gives the most memory that a process has had resident, or 0 if it has ended."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024 / MB
    return 0


async def follow(user: Client, worker: ServiceProcess, job: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Waits for a job, and describes its process's memory and how slowly the worker answered meanwhile."""
    memory, slowest = 0.0, 0.0
    async with asyncio.timeout(1800):
        while job["status"] not in ("done", "failed"):
            await asyncio.sleep(0.1)
            memory = max([memory, *(peak_mb(child.pid) for child in psutil.Process(worker.pid).children())])
            asked = time.perf_counter()
            await user.http.get(f"{worker.url}/healthz")
            slowest = max(slowest, time.perf_counter() - asked)
            job = await user.get(f"/v1/jobs/{job['id']}")
    assert job["status"] == "done" and not job["skipped"], job
    return job, f"job's process {memory:.0f} MB, worker's slowest answer {1000 * slowest:.0f} ms"


async def measure(megabytes: int, export: bool) -> None:
    with running_servers() as servers, tempfile.TemporaryDirectory() as folder:
        await migrate(servers.postgres_url)
        stores = {"database_url": servers.postgres_url, "redis_url": servers.redis_url}
        async with Cluster(Path(folder), **stores, jwt_secret=JWT_SECRET, model="offline") as cluster:
            services = _, worker = await cluster.start("gateway", "worker")
            idle, seconds = [peak_mb(each.pid) for each in services], []
            for size in (megabytes * MB // 10, megabytes * MB):
                user, path = cluster.user(), Path(folder, "conversations.json")
                chats, started = write_export(path, size), time.perf_counter()
                job = await user.call("POST", "/v1/imports", content=pieces_of(path))
                job, cost = await follow(user, worker, job)
                seconds.append(time.perf_counter() - started)
                assert (job["counts"]["chats"], job["counts"]["messages"]) == (chats, chats * NODES)
                print(f"import of {size // MB} MB, {chats * NODES:,} messages: {seconds[-1]:.1f} s, {cost}")
            print(f"ten times the size took {seconds[1] / seconds[0]:.1f} times as long")
            for service, before in zip(services, idle, strict=True):
                print(f"the {service.kind}'s peak grew by {peak_mb(service.pid) - before:.0f} MB")
            if export:
                started = time.perf_counter()
                job, cost = await follow(user, worker, await user.call("POST", "/v1/exports"))
                print(
                    f"export of it as {job['size'] // MB} MB: {time.perf_counter() - started:.1f} s, {cost}"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--export", action="store_true", help="Export the larger one again.")
    asyncio.run(measure(**vars(parser.parse_args())))
