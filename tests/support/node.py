"""Node, and the npm packages of a client that a test drives."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess

import pytest

from anabranch.errors import StackError
from anabranch.local.conda import conda_prefix


async def node_environment(folder):
    """Installs what the folder's lock file names, and gives the environment to run Node in."""
    try:
        environment = await asyncio.to_thread(environment_with_node)
        await asyncio.to_thread(_install, folder, environment)
    except (StackError, subprocess.SubprocessError) as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{folder.name} needs Node 22 and its npm packages: {error}")
    return environment


def environment_with_node():
    """`ai` 7 needs Node 22."""
    if shutil.which("node") and shutil.which("npm"):
        version = subprocess.run(["node", "--version"], capture_output=True, text=True, timeout=30)
        if version.returncode == 0 and int(version.stdout.removeprefix("v").split(".")[0]) >= 22:
            return dict(os.environ)
    return os.environ | {"PATH": f"{conda_prefix('nodejs 22.*') / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def _install(folder, environment):
    with (folder / "package-lock.json").open("rb") as lock:
        # Another pytest process may be installing it too.
        fcntl.flock(lock, fcntl.LOCK_EX)
        installed = folder / "node_modules" / f".installed-{hashlib.sha256(lock.read()).hexdigest()[:16]}"
        if not installed.exists():
            subprocess.run(
                ["npm", "ci", "--loglevel=error"], cwd=folder, env=environment, check=True, timeout=150
            )
            installed.touch()
