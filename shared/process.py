"""Calls functions in a child process, with caps on time and memory.

This is for work that a caller's input can make hang, swell or crash. The child runs this module, and
exchanges pickles with its parent over a socket, which leaves its standard input and output free for files.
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
    # The heap of the whole process. Only Linux enforces it.
    memory_bytes: int
    # Each call's processor time, which does not depend on how busy the machine is.
    cpu_seconds: float
    # Each call's time on the clock.
    seconds: float
    niceness: int = 0
    environment: Mapping[str, str] = field(default_factory=dict)


class Child:
    """A process that starts at its first call, and again after it has ended. It takes one call at a time."""

    def __init__(self, caps: Caps, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> None:
        self._caps = caps
        self._stdin, self._stdout = stdin or DEVNULL, stdout or DEVNULL
        self._process: asyncio.subprocess.Process | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Calls a module-level function in the child. Raises `ChildError`. Cancelling ends the process."""
        try:
            async with asyncio.timeout(self._caps.seconds + _START_SECONDS):
                error_name, value = await self._exchange(pickle.dumps((function, arguments)))
        except BaseException as error:
            status = await self.close()
            if isinstance(error, TimeoutError) or (
                isinstance(error, EOFError) and status in (-signal.SIGALRM, -signal.SIGPROF)
            ):
                raise ChildTimedOut from None
            if isinstance(error, (EOFError, ConnectionError)):
                raise ChildDied(f"status {status}") from None
            raise
        if error_name:
            raise ChildError(error_name)
        result: Result = value
        return result

    async def close(self) -> int | None:
        """Ends the process, if there is one, and gives its exit status."""
        process, streams = self._process, self._streams
        self._process = self._streams = None
        if streams:
            streams[1].transport.abort()
        if process is None:
            return None
        if process.returncode is None:
            # `Process.kill` may reap a child that has just died, and asyncio then loses its status.
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        return await process.wait()

    async def _exchange(self, request: bytes) -> Any:
        reader, writer = self._streams if self._streams and self.is_running else await self._start()
        writer.write(request)
        await writer.drain()
        length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
        return pickle.loads(await reader.readexactly(length))

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        await self.close()
        caps = self._caps
        ours, theirs = socket.socketpair()
        with theirs:
            self._streams = await asyncio.open_unix_connection(sock=ours)
            numbers = theirs.fileno(), caps.memory_bytes, caps.cpu_seconds, caps.seconds, caps.niceness
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, *map(str, numbers)),
                stdin=self._stdin,
                stdout=self._stdout,
                # Libraries quote their input in warnings.
                stderr=DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **caps.environment},
            )
        return self._streams


class ChildPool:
    """Up to `size` children that are kept between calls. A tenant uses one of them at a time."""

    def __init__(self, caps: Caps, size: int) -> None:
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
            tenant = tenant_of(user_id)
            child = max(self._idle, key=lambda each: (self._ended_by.get(each) == tenant, each.is_running))
            self._idle.remove(child)
            try:
                return await child.call(function, *arguments)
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
    if sys.platform == "linux":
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


def _outcome(function: Callable[..., object], arguments: tuple[object, ...]) -> tuple[str | None, object]:
    try:
        return None, function(*arguments)
    except MemoryError:
        raise
    except Exception as error:
        return type(error).__name__, None


if __name__ == "__main__":
    _descriptor, _memory_bytes, _cpu_seconds, _seconds, _niceness = sys.argv[1:]
    _serve(int(_descriptor), int(_memory_bytes), float(_cpu_seconds), float(_seconds), int(_niceness))
