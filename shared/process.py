"""Calls functions in a child process, with caps on time and memory.

This is for work that a caller's input can make hang, crash or use too much memory, and for work that would
hold the GIL for long. The child runs this module, and exchanges pickles with its parent over a socket, which
leaves its standard input and output free for files.
"""

import asyncio
import os
import pickle
import resource
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import DEVNULL
from typing import IO, Any, Self, TypeVar, TypeVarTuple

from shared.errors import Invalid, TooLarge, is_closed_socket
from shared.fair_queue import FairQueue
from shared.owners import tenant_of

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_LENGTH_BYTES = 8
# The parent's deadline is this much later than the child's own, which begins once the child has started.
_START_SECONDS = 30


class ChildError(Exception):
    """The function raised. The message is only the exception's type, since its text may quote user data."""


class ChildDied(ChildError):
    """The process crashed, ran out of memory or was killed."""


class ChildTimedOut(ChildError):
    """The call used up its time, so the process was ended."""


@dataclass(frozen=True, slots=True)
class Caps:
    """The limits of a child process. A limit of 0 is no limit."""

    # The heap of the whole process. Only Linux enforces it.
    memory_bytes: int = 0
    # Each call's processor time, which does not depend on how busy the machine is.
    cpu_seconds: float = 0
    # Each call's time on the clock.
    seconds: float = field(kw_only=True)
    # After so long without a call the process exits, which gives its memory back.
    idle_seconds: float = 0
    niceness: int = 0
    environment: Mapping[str, str] = field(default_factory=dict)


class Child:
    """A process that starts at its first call, and again after it has ended. It takes one call at a time.

    Its `stderr` is discarded unless `shares_stderr` is set, since libraries quote their input in warnings.
    """

    def __init__(
        self,
        caps: Caps,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        shares_stderr: bool = False,
    ) -> None:
        self._caps = caps
        self._stdin, self._stdout = stdin or DEVNULL, stdout or DEVNULL
        self._stderr = None if shares_stderr else DEVNULL
        self._process: asyncio.subprocess.Process | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._exchanging: asyncio.Task[Any] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Calls a module-level function in the child.

        If the function raises `Invalid` or `TooLarge`, so does this. Any other failure is a `ChildError`.
        If the caller is cancelled the function runs on, since others may need what the process has loaded.
        """
        request = pickle.dumps((function, arguments))
        await self._one_at_a_time.acquire()
        if self._idle_timer:
            self._idle_timer.cancel()
        exchange = self._exchanging = asyncio.create_task(self._exchange(request))
        exchange.add_done_callback(self._end_call)
        await asyncio.wait([exchange])
        if exchange.cancelled():
            raise ChildDied("closed")
        result: Result = exchange.result()
        return result

    async def close(self) -> None:
        """Ends the process, if there is one. A call that is under way raises `ChildDied`."""
        if self._exchanging:
            self._exchanging.cancel()
        async with self._one_at_a_time:
            await self._kill()

    async def _exchange(self, request: bytes) -> Any:
        try:
            async with asyncio.timeout(self._caps.seconds + _START_SECONDS):
                reader, writer = self._streams if self._streams and self.is_running else await self._start()
                writer.write(request)
                await writer.drain()
                length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
                outcome, value = pickle.loads(await reader.readexactly(length))
        except BaseException as error:
            status = await self._kill()
            if isinstance(error, TimeoutError) or status in (-signal.SIGALRM, -signal.SIGPROF):
                raise ChildTimedOut from None
            if isinstance(error, (EOFError, OSError)) or is_closed_socket(error):
                raise ChildDied(f"status {status}") from error
            raise
        if outcome == "refused":
            error_class, code, message, setting = value
            raise error_class(code, message, setting=setting)
        if outcome == "raised":
            raise ChildError(value)
        return value

    def _end_call(self, exchange: asyncio.Task[Any]) -> None:
        self._exchanging = None
        self._one_at_a_time.release()
        if not exchange.cancelled():
            # Otherwise asyncio logs the error of a call whose caller was cancelled.
            exchange.exception()
        if self._caps.idle_seconds:
            self._idle_timer = asyncio.get_running_loop().call_later(self._caps.idle_seconds, self._hang_up)

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        await self._kill()
        caps = self._caps
        # numpy would start a thread for each core, and their memory counts against the cap.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        ours, theirs = socket.socketpair()
        with theirs:
            self._streams = await asyncio.open_unix_connection(sock=ours)
            numbers = theirs.fileno(), caps.memory_bytes, caps.cpu_seconds, caps.seconds, caps.niceness
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, *map(str, numbers)),
                stdin=self._stdin,
                stdout=self._stdout,
                stderr=self._stderr,
                pass_fds=[theirs.fileno()],
                env={**environment, **caps.environment},
            )
        return self._streams

    def _hang_up(self) -> None:
        """Closes the socket to the child process, which makes an idle child exit."""
        if self._streams:
            self._streams[1].transport.abort()
            self._streams = None

    async def _kill(self) -> int | None:
        """Ends the process, if there is one, and returns its exit status."""
        self._hang_up()
        process, self._process = self._process, None
        if process is None:
            return None
        if process.returncode is None:
            # `Process.kill` may reap a child that has just died, and asyncio then loses its status.
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        return await process.wait()


class ChildPool:
    """A pool of up to `size` reusable child processes. An organisation or lone user gets one at a time."""

    def __init__(self, caps: Caps, size: int, warm_up: Callable[[], object] | None = None) -> None:
        """With `warm_up`, all children start together by calling it, so a spare is ready when one dies."""
        self._warm_up = warm_up
        self._queue = FairQueue(size, per_tenant=1)
        self._children = [Child(caps) for _ in range(size)]
        self._idle = list(self._children)
        # The tenant whose call last ended each child. It gets that child again, to spare the others.
        self._ended_by: dict[Child, str] = {}

    async def call(
        self, user_id: str, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Waits for a child, for as long as the caller's deadline allows, and calls the function in it."""
        async with self._queue.slot(user_id):
            if self._warm_up and not any(each.is_running for each in self._children):
                await asyncio.gather(*(each.call(self._warm_up) for each in self._idle))
            tenant = tenant_of(user_id)
            child = max(self._idle, key=lambda each: (self._ended_by.get(each) == tenant, each.is_running))
            self._idle.remove(child)
            try:
                return await child.call(function, *arguments)
            except asyncio.CancelledError:
                # The next tenant must not wait for the rest of this call.
                await child.close()
                raise
            finally:
                self._idle.append(child)
                if not child.is_running:
                    self._ended_by[child] = tenant

    async def close(self) -> None:
        for child in self._children:
            await child.close()


def _serve(descriptor: int, memory_bytes: int, cpu_seconds: float, seconds: float, niceness: int) -> None:
    # A signal to the whole process group is meant for the parent, which may still finish its work.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(niceness)
    if memory_bytes and sys.platform == "linux":
        # A cap on the address space would also count libraries' code, and what threads only reserve.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    with socket.socket(fileno=descriptor) as parent, parent.makefile("rb") as requests:
        parent.setblocking(True)
        # The socket closes when the parent dies, which ends the loop.
        while requests.peek(1):
            function, arguments = pickle.load(requests)
            # These signals have no handler, so they end the process even inside native code.
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            reply = pickle.dumps(_outcome(function, arguments))
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.setitimer(signal.ITIMER_REAL, 0)
            parent.sendall(len(reply).to_bytes(_LENGTH_BYTES) + reply)
    # Libraries' threads must not delay the exit, since the parent's successor needs the files locked here.
    os._exit(0)


def _outcome(function: Callable[..., object], arguments: tuple[object, ...]) -> tuple[str, object]:
    try:
        return "returned", function(*arguments)
    except MemoryError:
        raise
    except (Invalid, TooLarge) as error:
        return "refused", (type(error), error.code, error.message, error.setting)
    except Exception as error:
        return "raised", type(error).__name__


if __name__ == "__main__":
    _descriptor, _memory_bytes, _cpu_seconds, _seconds, _niceness = sys.argv[1:]
    _serve(int(_descriptor), int(_memory_bytes), float(_cpu_seconds), float(_seconds), int(_niceness))
