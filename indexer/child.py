"""Calls functions in a child process: those that hold the GIL, and those that a file may hang or swell."""

import asyncio
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

from shared.errors import ApiError, Invalid

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_LENGTH_BYTES = 8
_IMPORT_NICENESS, _IMPORT_IDLE_SECONDS = 5, 30


class ChildError(Exception):
    """The function raised. The message is the exception's type, since its text may quote a note."""


class ChildDied(ChildError):
    """The process crashed, or was killed."""


class ChildTimedOut(ChildError):
    """The call took longer than it was given, so the process was ended."""


class Child:
    """Runs calls one at a time in a process, which starts on demand and again after it has ended.

    One that works `for_imports` gives way to searches, and exits when it is idle to give its memory back.
    """

    def __init__(self, memory_bytes: int = 0, *, for_imports: bool = False) -> None:
        self._for_imports = for_imports
        self._memory_bytes = memory_bytes
        self._process: asyncio.subprocess.Process | None = None
        self._one_at_a_time = asyncio.Lock()
        self._calls: set[asyncio.Task[Any]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None

    async def call(
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments, seconds: float
    ) -> Result:
        """Calls the function in the child. A `ApiError` there is raised here as an `Invalid`."""
        await self._one_at_a_time.acquire()
        if self._idle_timer:
            self._idle_timer.cancel()
        # The exchange outlives a cancelled caller, or the next would be given this one's reply.
        exchange = asyncio.create_task(self._exchange(pickle.dumps((function, arguments, seconds)), seconds))
        self._calls.add(exchange)
        exchange.add_done_callback(self._end_call)
        await asyncio.wait([exchange])
        if exchange.cancelled():
            # `close` did that. Passed on, the cancellation would end the caller's task without a word.
            raise ChildDied
        result: Result = exchange.result()
        return result

    async def close(self) -> None:
        for exchange in self._calls:
            exchange.cancel()
        async with self._one_at_a_time:
            await self._kill()

    def _end_call(self, exchange: asyncio.Task[Any]) -> None:
        self._calls.discard(exchange)
        self._one_at_a_time.release()
        if not exchange.cancelled():
            exchange.exception()
        if self._for_imports:
            self._idle_timer = asyncio.get_running_loop().call_later(_IMPORT_IDLE_SECONDS, self._dismiss)

    def _dismiss(self) -> None:
        """Closes an idle child's input, on which it exits."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process = None

    async def _exchange(self, request: bytes, seconds: float) -> Any:
        process = await self._started()
        assert process.stdin and process.stdout
        try:
            # The child's own alarm comes first. This is for one that cannot even take the request.
            async with asyncio.timeout(seconds + 30):
                process.stdin.write(request)
                await process.stdin.drain()
                length = int.from_bytes(await process.stdout.readexactly(_LENGTH_BYTES))
                outcome, value = pickle.loads(await process.stdout.readexactly(length))
        except (OSError, RuntimeError, asyncio.IncompleteReadError) as error:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 1)
            await self._kill()
            raise (ChildTimedOut if process.returncode == -signal.SIGALRM else ChildDied) from error
        if outcome == "refused":
            code, message, setting = value
            raise Invalid(code, message, setting=setting)
        if outcome == "raised":
            raise ChildError(value)
        return value

    async def _started(self) -> asyncio.subprocess.Process:
        if self._process is None or self._process.returncode is not None:
            niceness = _IMPORT_NICENESS if self._for_imports else 0
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, str(self._memory_bytes), str(niceness)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                # Libraries quote their input in warnings.
                stderr=asyncio.subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            )
        return self._process

    async def _kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()
            self._process = None


def _serve(memory_bytes: int, niceness: int) -> None:
    # Only the parent ends a child: by a kill, or by its own death, which closes the pipe.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(niceness)
    if memory_bytes and sys.platform == "linux":
        # A cap on the address space would also count libraries' code, and what threads only reserve.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while requests.peek(1):
        function, arguments, seconds = pickle.load(requests)
        # Unhandled, the alarm ends the process even inside native code.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        reply = pickle.dumps(_outcome(function, arguments))
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(len(reply).to_bytes(_LENGTH_BYTES) + reply)
        replies.flush()
    # It exits at once, so that what it has locked is free for the parent's successor.
    os._exit(0)


def _outcome(function: Callable[..., object], arguments: tuple[object, ...]) -> tuple[str, object]:
    try:
        return "returned", function(*arguments)
    except ApiError as refusal:
        return "refused", (refusal.code, refusal.message, refusal.setting)
    except Exception as error:
        return "raised", type(error).__name__


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
