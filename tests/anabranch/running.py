"""Run the `anabranch` command as a user would: a process, outside the checkout, with none of our settings."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import psutil

from anabranch.local.ports import free_port
from anabranch.local.process import is_alive

COMMAND = [sys.executable, "-m", "anabranch"]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return result


class Shell:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ANABRANCH_", "OPENAI_", "TAVILY_")) or name == "ANABRANCH_CACHE_DIR"
        }
        self.env |= {"ANABRANCH_DATA_DIR": str(folder / "data"), **settings}

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, encoding="utf-8", **options)

    def run(self, *arguments):
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=self.env, encoding="utf-8", capture_output=True, timeout=90
        )

    @contextmanager
    def dev(self, *arguments, port=None):
        dev = Dev(self, port or free_port(), arguments)
        try:
            dev.wait_until_ready()
            yield dev
        finally:
            dev.end()


class Dev:
    def __init__(self, shell, port, arguments):
        self.port = port
        self.children = []
        self._log = shell.folder / f"dev-{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.process = shell.start("dev", "--port", port, *arguments, stdout=log, stderr=log)

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    def wait_until_ready(self):
        wait_for(lambda: "Ctrl-C" in self.output or self.process.poll() is not None, seconds=150)
        assert self.process.poll() is None, self.output
        self.children = psutil.Process(self.process.pid).children(recursive=True)
        self.url, self.key = re.search(r"(http://127\.0\.0\.1:\d+)/#key=(\S+)", self.output).groups()

    def call(self, method, path):
        response = httpx.request(method, self.url + path, headers={"Authorization": f"Bearer {self.key}"})
        return response.raise_for_status().json() if response.content else response.raise_for_status()

    def survivors(self):
        return [child for child in self.children if is_alive(child)]

    def end(self):
        self.process.terminate()
        self.process.wait(60)
        for child in self.survivors():
            child.kill()
