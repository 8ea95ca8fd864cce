import asyncio
import inspect
import time
from contextlib import asynccontextmanager


async def eventually(condition, seconds=20):
    """Wait until the condition, plain or async, gives something true, and return that."""
    started = time.monotonic()
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        waited = time.monotonic() - started
        assert waited < seconds, f"still waiting after {seconds} s"
        # A long wait asks less often, and leaves the cores to what it waits for.
        await asyncio.sleep(min(0.01 + waited / 8, 0.15))


@asynccontextmanager
async def entered_aside(manager):
    """Hold a context manager open in a task of its own.

    A task group must be left by the task that entered it, and pytest ends a fixture in another task.
    """
    entered, leave = asyncio.get_running_loop().create_future(), asyncio.Event()

    async def hold():
        async with manager as value:
            entered.set_result(value)
            await leave.wait()

    holder = asyncio.create_task(hold())
    try:
        await asyncio.wait([entered, holder], return_when=asyncio.FIRST_COMPLETED)
        yield await (holder if holder.done() else entered)
    finally:
        leave.set()
        await holder
