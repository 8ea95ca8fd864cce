"""Records in Redis that a hook's stream broke off after some text, so a repeat can mark where it restarts."""

from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

from fastapi import Response
from redis.asyncio import Redis
from starlette.types import Message, Receive, Scope, Send

from shared.bus.connections import using_redis
from shared.errors import Unavailable

_MARK_SECONDS = 3600
_REDIS_SECONDS = 0.25


class MarkedStream(Response):
    """A stream that sets a Redis key at its first text and deletes it at its end. A broken one leaves it."""

    def __init__(self, stream: Response, redis: Redis, turn_id: UUID, has_text: Callable[[], bool]) -> None:
        super().__init__()
        self._stream, self._redis, self._has_text = stream, redis, has_text
        self._key = _mark(turn_id)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        marked = False

        async def send_and_mark(message: Message) -> None:
            nonlocal marked
            if message["type"] == "http.response.body" and not message["more_body"]:
                with suppress(Unavailable):
                    async with using_redis(_REDIS_SECONDS):
                        await self._redis.delete(self._key)
            await send(message)
            if message.get("more_body") and self._has_text() and not marked:
                marked = True
                with suppress(Unavailable):
                    async with using_redis(_REDIS_SECONDS):
                        await self._redis.set(self._key, 1, ex=_MARK_SECONDS)

        await self._stream(scope, receive, send_and_mark)


async def was_cut_off(redis: Redis, turn_id: UUID) -> bool:
    """Tells whether a stream of this turn sent text and never ended. Without Redis it assumes so."""
    try:
        async with using_redis(_REDIS_SECONDS):
            return bool(await redis.exists(_mark(turn_id)))
    except Unavailable:
        return True


def _mark(turn_id: UUID) -> str:
    return f"anabranch:turn:{turn_id}:text-sent"
