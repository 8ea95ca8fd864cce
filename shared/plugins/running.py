"""Runs a plugin's functions away from the service's event loop, so that one that blocks stalls no turn.

Each call of a plain function has a thread of its own. All async functions share one event loop on another
thread, so they can share an HTTP client or a connection pool.
"""

import asyncio
import inspect
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import cache
from threading import Thread
from typing import Any, Generic, TypeVar

import structlog
import uvloop

from shared.fair_queue import FairQueue
from shared.plugins.api import Block
from shared.settings.limits import Limits

log = structlog.get_logger()

T = TypeVar("T")


class PluginError(Exception):
    """A plugin's function has failed. The message has none of the text that the function was given."""


class Runner(Generic[T]):
    """Calls one function of a plugin. `convert` checks each return value, on the function's thread."""

    def __init__(self, function: Callable[..., Any], convert: Callable[[Any], T], limits: Limits) -> None:
        self._function, self._convert = function, convert
        self._is_async = inspect.iscoroutinefunction(function)
        # Each function has its own threads, and each user a share of them, so stuck calls starve no others.
        self._threads = FairQueue(limits.plugin_threads, per_user=limits.user_plugin_threads)
        self._stuck: set[asyncio.Task[None]] = set()

    async def call(self, owner: str, /, *args: Any, **kwargs: Any) -> T:
        """Raises `Block` or `PluginError`. The caller sets the deadline."""
        if self._is_async:
            running = asyncio.run_coroutine_threadsafe(self._await(args, kwargs), _plugin_loop())
            return await asyncio.wrap_future(running)
        async with AsyncExitStack() as slot:
            await slot.enter_async_context(self._threads.slot(owner))
            outcome: Future[T] = Future()
            # A daemon thread, unlike an executor's, does not keep the process from exiting.
            Thread(target=copy_context().run, args=(self._run, outcome, args, kwargs), daemon=True).start()
            try:
                return await asyncio.wrap_future(outcome)
            except asyncio.CancelledError:
                # A thread cannot be stopped, so it keeps its slot until it ends.
                waiting = asyncio.create_task(_close_after(outcome, slot.pop_all()))
                self._stuck.add(waiting)
                waiting.add_done_callback(self._stuck.discard)
                raise

    def _run(self, outcome: Future[T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(self._convert(self._function(*args, **kwargs)))
            except BaseException as error:
                outcome.set_exception(self._reported(error))

    async def _await(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        try:
            return self._convert(await self._function(*args, **kwargs))
        except BaseException as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            raise self._reported(error) from None

    def _reported(self, error: BaseException) -> Exception:
        """Logs where a function failed. The error's message is left out: it may quote unredacted text."""
        if isinstance(error, Block | PluginError):
            return error
        frames = traceback.extract_tb(error.__traceback__)[1:][-12:]
        log.error(
            "plugin_raised",
            type=type(error).__name__,
            at=[f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
        )
        return PluginError(type(error).__name__)


async def _close_after(outcome: Future[Any], slot: AsyncExitStack) -> None:
    async with slot:
        await asyncio.gather(asyncio.wrap_future(outcome), return_exceptions=True)


@cache
def _plugin_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    Thread(target=loop.run_forever, name="plugins", daemon=True).start()
    return loop
