"""Run the `anabranch` command as a user would: outside the checkout, with none of our settings."""

import asyncio
import io
import os
import re
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

import httpx
import psutil
import pytest

from anabranch.cli import main
from anabranch.local.ports import free_port
from anabranch.local.process import is_alive
from tests.support.waiting import eventually


class _OwnOutput(io.StringIO):
    """Keeps what this thread writes. The services in this process log meanwhile, and that is passed on."""

    def __init__(self, for_others):
        super().__init__()
        self._thread, self._for_others = threading.current_thread(), for_others

    def write(self, text):
        is_own = threading.current_thread() is self._thread
        return super().write(text) if is_own else self._for_others.write(text)


class Shell:
    def __init__(self, folder, **settings):
        self.folder, self.data = folder, folder / "data"
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ANABRANCH_", "OPENAI_", "TAVILY_")) or name == "ANABRANCH_CACHE_DIR"
        }
        self.env |= {"ANABRANCH_DATA_DIR": str(self.data), **settings}

    async def call(self, *arguments):
        """Run a command within this process, which saves a second of imports."""

        def call():
            with (
                chdir(self.folder),
                patch.dict(os.environ, self.env, clear=True),
                patch("sys.argv", ["anabranch", *map(str, arguments)]),
                patch("signal.signal"),  # only the main thread may set handlers
                redirect_stdout(_OwnOutput(sys.stdout)) as out,
                redirect_stderr(_OwnOutput(sys.stderr)) as err,
                pytest.raises(SystemExit) as ended,
            ):
                main()
            return subprocess.CompletedProcess(arguments, ended.value.code, out.getvalue(), err.getvalue())

        return await asyncio.to_thread(call)

    def start(self, *arguments):
        return Command(self, arguments)

    async def start_and_wait(self, *arguments):
        command = self.start(*arguments)
        await command.ended()
        return command

    @asynccontextmanager
    async def dev(self, *arguments, port=None):
        dev = Dev(self, ["dev", "--port", port or free_port(), *arguments])
        try:
            await dev.wait_until_ready()
            yield dev
        finally:
            await dev.end()


class Command(subprocess.Popen):
    """A command as a process of its own. `output` is all that it has printed so far."""

    def __init__(self, shell, arguments):
        self._log = shell.folder / f"{os.urandom(4).hex()}.log"
        with self._log.open("w") as log:
            command = [sys.executable, "-P", "-m", "anabranch", *map(str, arguments)]
            super().__init__(command, cwd=shell.folder, env=shell.env, stdout=log, stderr=log)

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    async def prints(self, text, seconds=30):
        await eventually(lambda: self.poll() is not None or text in self.output, seconds)
        assert text in self.output, self.output

    async def ended(self):
        await eventually(lambda: self.poll() is not None, 60)
        return self.returncode


class Dev(Command):
    children = ()

    async def wait_until_ready(self):
        await self.prints("Ctrl-C stops everything", seconds=150)
        self.children = self.family()
        self.url, self.key = re.search(r"(http://127\.0\.0\.1:\d+)/#key=(\S+)", self.output).groups()

    def family(self):
        return psutil.Process(self.pid).children(recursive=True) if self.poll() is None else []

    def service(self, name):
        return next(child for child in psutil.Process(self.pid).children() if name in child.cmdline())

    async def get(self, path):
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {self.key}"}) as client:
            return (await client.get(self.url + path)).raise_for_status().json()

    async def end(self):
        family = [*self.children, *self.family()]
        self.terminate()
        await self.ended()
        for child in filter(is_alive, family):
            child.kill()
