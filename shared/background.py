"""Helpers for background tasks: running, repeating, cancelling and retrying them."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import structlog

from shared.errors import SlowQuery, Unavailable

log = structlog.get_logger()

T = TypeVar("T")

_SLOW_TRIES = 3


@asynccontextmanager
async def in_background(*work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs the coroutines as tasks until the block ends. If one raises, the block fails with it."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in work]
        try:
            yield
        finally:
            await cancel_all(*tasks)


async def cancel_all(*tasks: asyncio.Task[Any]) -> None:
    """Cancels tasks repeatedly until they end, since `wait_for` in Python 3.11 can swallow a cancellation."""
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        await asyncio.wait(pending, timeout=1)


async def every(
    seconds: float, step: Callable[[], Awaitable[object]], wake: asyncio.Event | None = None
) -> None:
    """Runs `step` every `seconds`, or when `wake` is set. Failures are logged, an outage only once."""
    wake = wake or asyncio.Event()
    name = step.__qualname__
    unavailable = False
    while True:
        wake.clear()
        try:
            await step()
        except SlowQuery:
            log.warning("step_too_slow", step=name)
        except Unavailable as error:
            if not unavailable:
                log.warning("outage", step=name, part=error.part, exc_info=error.__cause__)
            unavailable = True
        except asyncio.CancelledError:
            # The cancellation may be that of another task, which the step awaited.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log.exception("step_failed", step=name)
        except Exception:
            log.exception("step_failed", step=name)
        else:
            if unavailable:
                log.info("outage_over", step=name)
            unavailable = False
        await wait_until_set(wake, seconds)


async def wait_until_set(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def retry_while_unavailable(step: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Retries `step` on `Unavailable` for up to `seconds`. A failed try may have committed: be idempotent.

    A `SlowQuery` is not an outage, so it is tried only a few times, and then raises `TimeoutError`.
    """
    deadline, slow_tries = time.monotonic() + seconds, 0
    while True:
        try:
            return await step()
        except Unavailable as error:
            slow_tries += isinstance(error, SlowQuery)
            if slow_tries == _SLOW_TRIES:
                raise TimeoutError(f"A query ran past its deadline {_SLOW_TRIES} times.") from error
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(random.uniform(0.2, 0.8))
