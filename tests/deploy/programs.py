"""The outside programs that the deployment's files are for."""

import asyncio
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest

from anabranch.errors import StackError
from anabranch.local.conda import conda_prefix
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
# Where the Makefile finds it.
UV = shutil.which("uv") or ROOT / ".tools/bin/uv"


def from_debian(name, package):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return found or _missing(f"{name} is not installed; Debian has it in {package}")


def from_conda_forge(name, spec):
    try:
        return conda_prefix(spec) / "bin" / name
    except StackError as error:
        return _missing(str(error))


def _missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@asynccontextmanager
async def serving(command, log, http, ready_url):
    """Runs a server for the length of the block, which begins once the URL answers."""

    async def answers():
        assert process.returncode is None, log.read_text()
        try:
            return (await http.get(ready_url)).is_success
        except httpx.TransportError:
            await asyncio.sleep(0.05)
            return False

    with log.open("a") as output:
        process = await asyncio.create_subprocess_exec(*command, stdout=output, stderr=output)
    try:
        await eventually(answers, seconds=90)
        yield
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
