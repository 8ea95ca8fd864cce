import asyncio
import inspect
import time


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
