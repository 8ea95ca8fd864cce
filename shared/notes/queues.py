"""Has each user's heavy work on notes take turns, so that it waits here and not in front of other users."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from shared.errors import OverLimit

WAIT_SECONDS = 60


def files_busy() -> OverLimit:
    message = "Other files are still being moved. Try again when those are done."
    return OverLimit("notes_busy", message, retry_after=5)


class Queues:
    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._by_user: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, user_id: str, rest_seconds: float = 0) -> AsyncIterator[None]:
        """Waits for the user's turn. Their next one begins no sooner than `rest_seconds` after this ends."""
        queue = self._by_user.setdefault(user_id, asyncio.Semaphore(self._at_once))
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await queue.acquire()
        except TimeoutError:
            raise files_busy() from None
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(rest_seconds, queue.release)
