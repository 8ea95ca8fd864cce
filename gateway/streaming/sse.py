"""A turn's events as an SSE response."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from fastapi import Response
from starlette.types import Receive, Scope, Send

from gateway.streaming.cursor import EventCursor
from gateway.streaming.reader import Frame, Reader, Stopped
from gateway.streaming.relay import Relay
from gateway.turn_store import Turn

SSE_HEADERS = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}

KEEP_ALIVE = b": keep-alive\n\n"
_CLOSE_SECONDS = 2
# SSE does not end a line at these, but line readers such as Python's do.
_LINE_BREAKS = [(char.encode(), b"\\u%04x" % ord(char)) for char in "\x85\u2028\u2029"]


def data_line(json: bytes) -> bytes:
    if not json.isascii():
        for raw, escaped in _LINE_BREAKS:
            json = json.replace(raw, escaped)
    return b"data: %b\n\n" % json


def native_frame(frame: Frame) -> bytes:
    return b"id: %b\n%b" % (frame.cursor.encode(), data_line(frame.json))


class EventStream(Response):
    """Streams a turn's events. It ends cleanly only after the last one, and else breaks the connection."""

    media_type = "text/event-stream"

    def __init__(
        self,
        relay: Relay,
        turn: Turn,
        *,
        after: EventCursor | None = None,
        encode: Callable[[Frame], bytes] = native_frame,
        headers: Mapping[str, str] | None = None,
        on_hang_up: Callable[[], Awaitable[None]] | None = None,
        until: Callable[[], bool] | None = None,
    ) -> None:
        self._relay = relay
        self._turn = turn
        self._after = after
        self._encode = encode
        self._on_hang_up = on_hang_up
        # For a protocol whose response may end before the turn does, at a wait.
        self._until = until
        self.status_code = 200
        self.background = None
        self.init_headers({**SSE_HEADERS, **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._relay.reader(self._turn, self._after, scope["state"]["user"]) as reader:
            gone = asyncio.create_task(_stop_when_gone(receive, reader))
            try:
                # In a task of its own, so that an event does not resume every middleware on its way here.
                await asyncio.create_task(self.relay_events(reader, send))
                return
            except Stopped:
                hung_up = gone.done() and not scope["state"]["connection"].was_cut_off
                scope["state"]["connection"].close()
                await asyncio.wait([gone], timeout=_CLOSE_SECONDS)
            finally:
                gone.cancel()
        if hung_up and self._on_hang_up:
            await self._on_hang_up()

    async def relay_events(self, reader: Reader, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        is_over = False
        while not is_over:
            # A protocol may encode a frame as nothing, and the connection must not fall silent then.
            body = b"".join(map(self._encode, await reader.read())) or KEEP_ALIVE
            is_over = reader.finished or bool(self._until and self._until())
            await send({"type": "http.response.body", "body": body, "more_body": not is_over})


async def _stop_when_gone(receive: Receive, reader: Reader) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    reader.stop()
