"""Stops an attempt early: at once while it waits for a model or a tool, and never within a commit."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto


class Stop(Enum):
    """Why an attempt stops early."""

    ABORT = auto()
    TIMEOUT = auto()
    HANDOVER = auto()
    # The turn has ended, or belongs to a later attempt.
    FENCED = auto()


class _Stopped(Exception):
    pass


class Stopper:
    def __init__(self) -> None:
        self.reason: Stop | None = None
        self._interruptible: asyncio.Task[None] | None = None

    def stop(self, reason: Stop) -> None:
        if self.reason is None:
            self.reason = reason
            if self._interruptible:
                self._interruptible.cancel()

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Runs a block that `stop` may cancel. The cancellation ends the block without an exception."""
        task = self._interruptible = asyncio.current_task()
        try:
            yield
        except _Stopped:
            pass
        except asyncio.CancelledError:
            if self.reason is None or task is None or task.uncancel() > 0:
                raise
        finally:
            self._interruptible = None

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Protects a part of a `stoppable` block from cancellation. A stop takes effect afterwards."""
        task, self._interruptible = self._interruptible, None
        try:
            yield
        finally:
            self._interruptible = task
        if self.reason:
            raise _Stopped
