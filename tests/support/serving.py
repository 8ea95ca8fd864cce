"""Runs an outside server as a process, for as long as a test needs it."""

import asyncio
from contextlib import asynccontextmanager

import httpx

from tests.support.client import loopback_client
from tests.support.waiting import eventually


@asynccontextmanager
async def serving(url, *command, **options):
    async def answers():
        assert process.returncode is None
        try:
            return (await http.get(url)).is_success
        except httpx.TransportError:
            return False

    process = await asyncio.create_subprocess_exec(*map(str, command), **options)
    try:
        async with loopback_client(seconds=5) as http:
            await eventually(answers, 60)
        yield
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
