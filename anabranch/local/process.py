"""A child process with a log, which a later run can find and end if its parent was killed."""

import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from anabranch.errors import StackError
from anabranch.local.folders import write_private

_POLL_SECONDS = 0.02
_TAIL_BYTES = 4096
_TAIL_LINES = 20


class Process:
    def __init__(
        self, name: str, folder: Path, *, stop_signal: int = signal.SIGTERM, stop_seconds: float = 10
    ) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self.previous_log = folder / f"{name}.previous.log"
        self._record = folder / f"{name}.pid"
        self._stop_signal = stop_signal
        self._stop_seconds = stop_seconds
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise StackError(f"{self.name} has not been started.")
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def spawn(self, command: Sequence[str | Path], **options: Any) -> None:
        """Start the command, with `options` for Popen, once any earlier run has ended."""
        self.stop()
        if self.log.exists():
            self.log.replace(self.previous_log)
        with self.log.open("ab") as log:
            # In a session of its own it misses the terminal's Ctrl-C: the parent stops things in order.
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
            )
        write_private(self._record, identity(self._child.pid))

    def wait_until(self, ready: Callable[[], bool], seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {seconds:g} s")
            time.sleep(_POLL_SECONDS)

    def check(self) -> None:
        """Raise, with the end of the log, if the process has ended."""
        if self._child is not None and (code := self._child.poll()) is not None:
            raise self._failure(f"was killed by signal {-code}" if code < 0 else f"exited with code {code}")

    def stop(self) -> None:
        """End the process and its children, whether this run started it or an earlier one did."""
        if process := self._find():
            family = [process]
            with suppress(psutil.NoSuchProcess):
                family += process.children(recursive=True)
                process.send_signal(self._stop_signal)
                process.resume()  # a paused process would never see the signal
            _wait_for_end([process], self._stop_seconds)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            _wait_for_end(family, self._stop_seconds)
        if self._child is not None:
            self._child.wait(self._stop_seconds)
        self._record.unlink(missing_ok=True)

    def _find(self) -> psutil.Process | None:
        if self.running:
            return psutil.Process(self.pid)
        return find_process(self._record.read_text()) if self._record.exists() else None

    def _failure(self, what: str) -> StackError:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - _TAIL_BYTES))
            lines = log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
        return StackError("\n  ".join([f"{self.name} {what}. The end of {self.log}:", *lines]))


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def identity(pid: int) -> str:
    """Returns the pid plus start time, which identifies a process even after its pid is reused."""
    # The start is counted from boot, which setting the clock does not change.
    return f"{pid} {psutil.Process(pid).create_time() - psutil.boot_time():.2f}"


def find_process(name: str) -> psutil.Process | None:
    """Return the live process that has this identity, if there is one."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(name.split()[0]))
        if identity(process.pid) == name and is_alive(process):
            return process
    return None


def _wait_for_end(processes: list[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
