"""Our services as real processes on loopback, which can be killed, paused and started again."""

import asyncio
import os
import subprocess
import sys
from signal import SIGKILL, SIGTERM
from uuid import uuid4

import httpx

from anabranch.local.ports import free_port
from shared.settings import variable_for
from tests.support.client import Client, loopback_client, token_for
from tests.support.waiting import eventually


class ServiceProcess:
    def __init__(self, command, kind, port, environment, folder, http):
        self._command = [sys.executable, "-m", *command, kind, "--port", str(port)]
        self.kind, self.port, self.url = kind, port, f"http://127.0.0.1:{port}"
        self.log = folder / f"{kind}-{port}.log"
        self._environment, self._folder, self._http = environment, folder, http
        self._process = None

    pid = property(lambda self: self._process.pid)
    alive = property(lambda self: self._process is not None and self._process.poll() is None)

    async def start(self):
        self._spawn()
        await eventually(self._answers, seconds=90)
        return self

    def signal(self, number):
        self._process.send_signal(number)

    async def stop(self, number=SIGTERM):
        """Gives the exit code."""
        self.signal(number)
        return await asyncio.to_thread(self._process.wait, 60)

    async def kill(self):
        await self.stop(SIGKILL)

    def _spawn(self):
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, env=self._environment, stdout=log, stderr=log
            )

    async def _answers(self):
        assert self.alive, self.log.read_text()
        try:
            return (await self._http.get(f"{self.url}/healthz")).is_success
        except httpx.TransportError:
            await asyncio.sleep(0.05)
            return False


class Cluster:
    """`async with Cluster(folder, database_url=..., redis_url=..., **stack_settings(model)) as cluster`."""

    def __init__(self, folder, command=("anabranch",), **settings):
        self._command = command
        self._folder = folder
        self._settings = {
            "internal_token": "internal-token-of-the-tests",
            "data_dir": folder / "data",
        } | settings
        self.processes = []

    async def __aenter__(self):
        self.http = loopback_client(seconds=60)
        return self

    async def __aexit__(self, *_):
        for process in self.processes:
            if process.alive:
                await process.kill()
        await self.http.aclose()

    async def start(self, *kinds, **changes):
        """Starts them side by side: `gateway, worker = await cluster.start("gateway", "worker")`."""
        settings = self._settings | changes
        ours = ("ANABRANCH_", "OPENAI_", "TAVILY_")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        environment |= {variable_for(name): str(value) for name, value in settings.items()}
        ports = [
            httpx.URL(settings["indexer_url"]).port if kind == "indexer" else free_port() for kind in kinds
        ]
        added = [
            ServiceProcess(self._command, kind, port, environment, self._folder, self.http)
            for kind, port in zip(kinds, ports, strict=True)
        ]
        self.processes += added
        return await asyncio.gather(*(process.start() for process in added))

    def of(self, kind):
        return [process for process in self.processes if process.kind == kind]

    def user(self, name=None, admin=False, org=None):
        name = name or f"user-{uuid4().hex[:8]}"

        return Client(self.http, self.of("gateway")[0].url, name, token_for(name, admin, org_id=org))
