"""A semaphore whose slots go to tenants in rotation, so that one tenant's backlog cannot starve another."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from shared.owners import tenant_of


class FairQueue:
    """Has `slots` slots, of which one tenant holds at most `per_tenant` at a time.

    A tenant is an organisation, or a user who is in none. A wait of more than `wait_seconds` raises what
    `busy` makes. Without `wait_seconds`, the caller must have a deadline of its own.
    """

    def __init__(
        self,
        slots: int,
        per_tenant: int,
        wait_seconds: float | None = None,
        busy: Callable[[], Exception] = TimeoutError,
    ) -> None:
        self._slots, self._per_tenant = slots, per_tenant
        self._wait_seconds, self._busy = wait_seconds, busy
        self._held: Counter[str] = Counter()
        # In the order in which the tenants will be served.
        self._waiting: dict[str, deque[asyncio.Event]] = {}

    @asynccontextmanager
    async def slot(self, user_id: str) -> AsyncIterator[None]:
        """Waits for a slot for the user's tenant, and holds it until the block ends."""
        tenant, granted = tenant_of(user_id), asyncio.Event()
        self._waiting.setdefault(tenant, deque()).append(granted)
        self._grant()
        try:
            try:
                async with asyncio.timeout(self._wait_seconds):
                    await granted.wait()
            except TimeoutError:
                raise self._busy() from None
            yield
        finally:
            if granted.is_set():
                self._held -= {tenant: 1}
                self._move_to_the_back(tenant)
                self._grant()
            else:
                self._waiting[tenant].remove(granted)
                if not self._waiting[tenant]:
                    del self._waiting[tenant]

    def _grant(self) -> None:
        while self._held.total() < self._slots:
            tenant = next((each for each in self._waiting if self._held[each] < self._per_tenant), None)
            if tenant is None:
                return
            self._held[tenant] += 1
            self._waiting[tenant].popleft().set()
            self._move_to_the_back(tenant)

    def _move_to_the_back(self, tenant: str) -> None:
        if waiters := self._waiting.pop(tenant, None):
            self._waiting[tenant] = waiters
