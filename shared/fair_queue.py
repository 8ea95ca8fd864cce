"""Limits how much work of one kind each user or organisation has in progress in a process."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from shared.owners import tenant_of


class FairQueue:
    """A semaphore whose slots go to users in rotation, so that one user's backlog cannot starve another.

    It has `slots` slots, of which one user holds at most `per_user`. With `per_tenant` instead, all users of
    an organisation count as one. A wait of more than `wait_seconds` raises the error that `busy` returns.
    Without `wait_seconds`, the caller must have a deadline of its own.
    """

    def __init__(
        self,
        slots: float = math.inf,
        *,
        per_user: float = math.inf,
        per_tenant: int | None = None,
        wait_seconds: float | None = None,
        busy: Callable[[], Exception] = TimeoutError,
    ) -> None:
        self._free_slots, self._per_key = slots, per_tenant or per_user
        self._is_by_tenant = per_tenant is not None
        self._wait_seconds, self._busy = wait_seconds, busy
        # Both are keyed by user or by tenant. `_waiting` is in the order in which the keys will be served.
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Event]] = {}

    @asynccontextmanager
    async def slot(self, user_id: str, cooldown_seconds: float = 0) -> AsyncIterator[None]:
        """Waits for a slot, and holds it until `cooldown_seconds` after the block has ended."""
        key, granted = tenant_of(user_id) if self._is_by_tenant else user_id, asyncio.Event()
        self._waiting.setdefault(key, deque()).append(granted)
        self._grant()
        try:
            try:
                async with asyncio.timeout(self._wait_seconds):
                    await granted.wait()
            except TimeoutError:
                raise self._busy() from None
            yield
        finally:
            if not granted.is_set():
                self._waiting[key].remove(granted)
                if not self._waiting[key]:
                    del self._waiting[key]
            elif cooldown_seconds:
                asyncio.get_running_loop().call_later(cooldown_seconds, self._release, key)
            else:
                self._release(key)

    def _grant(self) -> None:
        while self._free_slots:
            key = next((each for each in self._waiting if self._held[each] < self._per_key), None)
            if key is None:
                return
            self._free_slots -= 1
            self._held[key] += 1
            self._waiting[key].popleft().set()
            self._move_to_the_back(key)

    def _release(self, key: str) -> None:
        self._free_slots += 1
        self._held[key] -= 1
        if not self._held[key]:
            del self._held[key]
        self._move_to_the_back(key)
        self._grant()

    def _move_to_the_back(self, key: str) -> None:
        if waiters := self._waiting.pop(key, None):
            self._waiting[key] = waiters
