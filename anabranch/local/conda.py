"""Installs programs such as Postgres from conda-forge into a local cache."""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from anabranch.errors import StackError
from anabranch.local.folders import cache_dir

INSTALL_SECONDS = 900


def conda_prefix(*specs: str) -> Path:
    """Install these conda-forge packages unless they are there, and return the folder that holds `bin`."""
    prefix = _prefix_for(specs)
    if is_installed(*specs):
        return prefix
    # Other accounts must be able to run what root installs, whatever root's umask is.
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_installed(*specs):
                _install(specs, prefix)
    except Exception as error:  # rattler's errors have no common base
        raise StackError(f"Could not install {', '.join(specs)} from conda-forge: {error}") from error
    finally:
        os.umask(umask)
    return prefix


def is_installed(*specs: str) -> bool:
    return (_prefix_for(specs) / ".complete").exists()


def _prefix_for(specs: tuple[str, ...]) -> Path:
    name = re.split(r"[^\w.-]", specs[0])[0]
    digest = hashlib.sha256("\n".join(specs).encode()).hexdigest()[:8]
    return cache_dir() / "programs" / f"{name}-{digest}"


def _install(specs: tuple[str, ...], prefix: Path) -> None:
    if prefix.exists():  # an install that was cut short
        shutil.rmtree(prefix)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(_solve_and_link(specs, prefix))
    else:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _solve_and_link(specs, prefix)).result()
    (prefix / ".complete").touch()


async def _solve_and_link(specs: tuple[str, ...], prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    async with asyncio.timeout(INSTALL_SECONDS):
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=cache_dir() / "repodata"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(
            records,
            prefix,
            cache_dir=cache_dir() / "packages",
            execute_link_scripts=False,
            show_progress=False,
        )
