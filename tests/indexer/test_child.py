import asyncio
import os
import re
import time

import psutil
import pytest

from indexer.child import Child, ChildDied, ChildError, ChildTimedOut
from tests.support.waiting import eventually


@pytest.fixture
async def child():
    child = Child()
    yield child
    await child.close()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ((re.match, "(a+)+$", "a" * 99 + "b"), ChildTimedOut),
        ((os.abort,), ChildDied),
        ((int, "text"), ChildError),
    ],
)
async def test_the_next_call_works_whatever_the_last_did(child, call, error):
    with pytest.raises(error) as raised:
        await child.call(*call, seconds=0.3)
    assert type(raised.value) is error and "text" not in str(raised.value)
    assert await child.call(abs, -1, seconds=5) == 1


async def test_a_cancelled_call_does_not_leave_its_reply_to_the_next(child):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(child.call(time.sleep, 0.2, seconds=5), 0.01)
    await child.call(print, "Output does not reach the pipe.", seconds=5)
    assert await child.call(abs, -1, seconds=5) == 1


async def test_a_reader_exits_when_it_is_idle_and_comes_back(monkeypatch):
    monkeypatch.setattr("indexer.child._IMPORT_IDLE_SECONDS", 0.05)
    reader = Child(for_imports=True)
    pid = await reader.call(os.getpid, seconds=5)

    async def has_exited():
        return not psutil.pid_exists(pid)

    await eventually(has_exited)
    await reader.call(time.sleep, 0.2, seconds=5)
    await reader.close()


async def test_closing_ends_a_busy_child_and_fails_its_call(child):
    pid = await child.call(os.getpid, seconds=5)
    call = asyncio.create_task(child.call(time.sleep, 60, seconds=60))
    await asyncio.wait([call], timeout=0.01)
    await child.close()
    with pytest.raises(ChildDied):
        await call
    assert not psutil.pid_exists(pid)
