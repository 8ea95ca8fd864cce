"""Runs a plugin's functions away from the service's event loop, so that one that blocks cannot stall it.

Each call of a plain function has a thread to itself. All async functions share one event loop on another
thread, so they can share an HTTP client or a connection pool. Such objects work only on the loop that first
used them, so a loop that one function blocks cannot be replaced, and the other async functions wait for it.
"""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack
from contextvars import copy_context
from dataclasses import fields, is_dataclass
from functools import cache, partial
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, TypeVar
from uuid import UUID

import structlog
import uvloop
from prometheus_client import Gauge
from pydantic import BaseModel

from shared.fair_queue import FairQueue
from shared.owners import name_of, org_of
from shared.plugins.api import Block, Context
from shared.settings.limits import Limits

log = structlog.get_logger()

T = TypeVar("T")

_BYTES_OF_A_SMALL_VALUE = 4

# The inbox of each thread that waits for a call.
_IDLE_THREADS: list[SimpleQueue[Callable[[], None]]] = []

_STUCK = Gauge("anabranch_plugin_stuck_threads", "Threads of plugins whose calls were given up.")


class PluginError(Exception):
    """A plugin's function has failed. The message has none of the text that the function was given."""


def context_for(
    owner: str,
    groups: Iterable[str] = (),
    agent: str | None = None,
    chat_id: UUID | None = None,
    turn_id: UUID | None = None,
) -> Context:
    """Builds a plugin's context for the user with this owner key."""
    return Context(
        user_id=name_of(owner),
        org=org_of(owner),
        groups=tuple(groups),
        agent=agent,
        chat_id=chat_id,
        turn_id=turn_id,
    )


class Runner:
    """Calls one function of a plugin."""

    def __init__(self, function: Callable[..., Any], limits: Limits) -> None:
        self._function = function
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        # Each function has its own threads, and each user a share of them, so stuck calls starve no others.
        self._threads = FairQueue(limits.plugin_threads, per_user=limits.user_plugin_threads)
        self._stuck: set[asyncio.Task[None]] = set()

    async def call(self, owner: str, convert: Callable[[Any], T], /, *args: Any, **kwargs: Any) -> T:
        """Calls the function for this user, and `convert` on its result, both on the function's thread.

        Raises `Block` or `PluginError`. The caller sets the deadline.
        """
        call = partial(self._function, *args, **kwargs)
        if self._is_async:
            given_up = Event()
            running = asyncio.run_coroutine_threadsafe(_await(call, convert, given_up), _plugin_loop())
            try:
                return await asyncio.wrap_future(running)
            except asyncio.CancelledError:
                given_up.set()
                raise
        async with AsyncExitStack() as slot:
            await slot.enter_async_context(self._threads.slot(owner))
            outcome: Future[T] = Future()
            _start_on_a_thread(partial(copy_context().run, _run, outcome, call, convert))
            try:
                return await asyncio.wrap_future(outcome)
            except asyncio.CancelledError:
                # A thread cannot be stopped, so it keeps its slot until it ends.
                waiting = asyncio.create_task(_close_after(outcome, slot.pop_all()))
                self._stuck.add(waiting)
                waiting.add_done_callback(self._stuck.discard)
                raise


def _start_on_a_thread(job: Callable[[], None]) -> None:
    """Uses an idle thread or adds one. An executor would do, but its stuck threads keep a process alive."""
    try:
        inbox = _IDLE_THREADS.pop()
    except IndexError:
        inbox = SimpleQueue()
        Thread(target=_work_off, args=[inbox], name="plugin", daemon=True).start()
    inbox.put(job)


def _work_off(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        _IDLE_THREADS.append(inbox)


def _run(outcome: Future[T], call: Callable[[], Any], convert: Callable[[Any], T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(convert(call()))
        except BaseException as error:
            outcome.set_exception(_reported(error))


async def _await(call: Callable[[], Any], convert: Callable[[Any], T], given_up: Event) -> T:
    # If the loop was blocked, a call's cancellation is queued behind its start.
    if given_up.is_set():
        raise asyncio.CancelledError
    try:
        return convert(await call())
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        failure = _reported(error)
    raise failure


def _reported(error: BaseException) -> Exception:
    """Logs where a function failed, without the error's message, which may quote unredacted text.

    Returns a new error for the caller, since the old one's traceback would keep a huge result alive.
    """
    for kind in (Block, PluginError):
        if isinstance(error, kind):
            return kind(*error.args)
    frames = traceback.extract_tb(error.__traceback__)[1:][-12:]
    log.error(
        "plugin_raised",
        type=type(error).__name__,
        at=[f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
    )
    return PluginError(type(error).__name__)


def check_size(value: Any, max_bytes: int) -> None:
    """Raises `PluginError` if a value is too large. Encoding it to find out could hold the GIL for long."""
    pending, size = [value], 0
    while pending:
        match each := pending.pop():
            case str() | bytes():
                size += len(each)
            case BaseModel():
                pending += vars(each).values()
            case _ if is_dataclass(each):
                pending += (getattr(each, field.name, None) for field in fields(each))
            case Collection():
                size += len(each) * _BYTES_OF_A_SMALL_VALUE
                if size <= max_bytes:
                    pending += each.items() if isinstance(each, Mapping) else each
        if size > max_bytes:
            raise PluginError(f"its result is over {max_bytes:,} bytes")


async def _close_after(outcome: Future[Any], slot: AsyncExitStack) -> None:
    async with slot:
        with _STUCK.track_inprogress():
            await asyncio.gather(asyncio.wrap_future(outcome), return_exceptions=True)


@cache
def _plugin_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    Thread(target=loop.run_forever, name="plugins", daemon=True).start()
    return loop
