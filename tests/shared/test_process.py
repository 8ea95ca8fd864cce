"""A child process's caps, and its recovery from each way in which a call can end."""

import asyncio
import os
import sys
import time

import psutil
import pytest

from shared.process import Caps, Child, ChildDied, ChildError, ChildPool, ChildTimedOut
from tests.support.waiting import eventually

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


async def test_a_cancelled_call_keeps_the_process_and_its_reply_goes_to_no_other():
    async with Child(Caps(seconds=60)) as child:
        pid = await child.call(os.getpid)
        cancelled = asyncio.create_task(child.call(print, "first"))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert await asyncio.gather(child.call(os.getpid), child.call(abs, -1)) == [pid, 1]


async def test_an_idle_child_exits_and_the_next_call_has_a_new_one():
    async with Child(Caps(seconds=60, idle_seconds=0.05)) as child:
        pid = await child.call(os.getpid)
        await eventually(lambda: not psutil.pid_exists(pid))
        await child.call(time.sleep, 0.2)


async def test_closing_ends_a_busy_child_and_fails_its_call():
    async with Child(Caps(seconds=600)) as child:
        pid = await child.call(os.getpid)
        call = asyncio.create_task(child.call(time.sleep, 600))
        await asyncio.sleep(0)
    with pytest.raises(ChildDied):
        await call
    assert not psutil.pid_exists(pid)


async def test_a_cancelled_call_in_a_pool_does_not_hold_up_the_next_tenant():
    pool = ChildPool(Caps(seconds=600), size=1)
    try:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.call("slow", time.sleep, 600), 0.01)
        assert await pool.call("other", abs, -1) == 1
    finally:
        await pool.close()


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


async def test_a_pool_that_warms_up_has_a_spare_child_before_one_crashes():
    pool = ChildPool(Caps(seconds=60), size=2, warm_up=os.getpid)
    try:
        await pool.call("other", os.getpid)
        started = {child.pid for child in psutil.Process().children()}
        with pytest.raises(ChildDied):
            await pool.call("heavy", os.abort)
        assert await pool.call("other", os.getpid) in started
    finally:
        await pool.close()
