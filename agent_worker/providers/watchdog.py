"""Ends a model's reply that has gone silent, or has had only keep-alives for too long."""

import asyncio
import time
from dataclasses import dataclass

import aiohttp

from agent_worker.providers import failures
from agent_worker.providers.model import ModelError


@dataclass(frozen=True, slots=True)
class Timeouts:
    # For a model that sends nothing.
    silence_seconds: float
    # For a model that sends only keep-alives.
    thinking_seconds: float


class Watchdog:
    """Closes a response when one of its timeouts is reached, which ends the read that waits on it.

    The reader only notes the time, which is cheaper than a timeout around each read: in `fed_at` when the
    model has said something, and in `kept_alive_at` for a keep-alive.
    """

    def __init__(self, response: aiohttp.ClientResponse, timeouts: Timeouts) -> None:
        self.fed_at = self.kept_alive_at = time.monotonic()
        # Set once it has closed the response.
        self.failure: ModelError | None = None
        self._response = response
        self._silence_seconds = timeouts.silence_seconds
        self._thinking_seconds = max(timeouts.thinking_seconds, timeouts.silence_seconds)
        self._check()

    def close_within(self, seconds: float) -> None:
        if seconds < self._silence_seconds:
            self.stop()
            self.fed_at, self._silence_seconds = time.monotonic(), seconds
            self._check()

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        silence_ends = max(self.fed_at, self.kept_alive_at) + self._silence_seconds
        thinking_ends = self.fed_at + self._thinking_seconds
        left = min(silence_ends, thinking_ends) - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(max(left, 0), self._check)
        if left <= 0:
            self.stop()
            if silence_ends <= thinking_ends:
                self.failure = failures.silent(self._silence_seconds)
            else:
                self.failure = failures.only_keep_alives(self._thinking_seconds)
            self._response.close()
