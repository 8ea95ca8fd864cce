"""A child process's caps, and its recovery from each way in which a call can end."""

import asyncio
import os
import sys
import time

import psutil
import pytest

from shared.process import Caps, Child, ChildDied, ChildError, ChildPool, ChildTimedOut

MIB = 2**20
ONLY_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the memory cap.")


@pytest.mark.parametrize(
    ("seconds", "call", "error"),
    [
        (60, (sum, range(10**12)), ChildTimedOut),
        (0.5, (time.sleep, 600), ChildTimedOut),
        (60, (os.abort,), ChildDied),
        pytest.param(60, (bytearray, 100 * MIB), ChildDied, marks=ONLY_LINUX),
    ],
)
async def test_a_call_past_a_cap_ends_the_process_and_the_next_call_has_a_new_one(seconds, call, error):
    async with Child(Caps(64 * MIB, cpu_seconds=0.1, seconds=seconds)) as child:
        first = await child.call(os.getpid)
        with pytest.raises(error):
            await child.call(*call)
        second = await child.call(os.getpid)
    assert first != second and not psutil.pid_exists(first) and not psutil.pid_exists(second)


async def test_an_exception_keeps_the_process_and_its_text_stays_there():
    async with Child(Caps(64 * MIB, cpu_seconds=5, seconds=60)) as child:
        pid = await child.call(os.getpid)
        with pytest.raises(ChildError, match=r"^ValueError$"):
            await child.call(int, "private")
        assert await child.call(os.getpid) == pid


async def test_the_reply_to_a_cancelled_call_goes_to_no_other():
    async with Child(Caps(64 * MIB, cpu_seconds=5, seconds=60)) as child:
        await child.call(os.getpid)
        cancelled = asyncio.create_task(child.call(str, "first"))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert await child.call(str, "second") == "second"


async def test_a_tenant_that_keeps_crashing_a_pools_child_leaves_the_other_child_running():
    pool, pids = ChildPool(Caps(64 * MIB, cpu_seconds=5, seconds=60), size=2), set()
    try:
        for _ in range(3):
            with pytest.raises(ChildDied):
                await pool.call("heavy", os.abort)
            pids.add(await pool.call("other", os.getpid))
    finally:
        await pool.close()
    assert len(pids) == 1
