"""One HTTP connection, with the bounds that uvicorn leaves out."""

import asyncio
import re
from collections.abc import Awaitable
from typing import Any, cast

import httptools
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Longer than a proxy keeps an idle connection, or it may send a request into one that is closing.
IDLE_SECONDS = 75

_MAX_HEAD_BYTES = 64 * 1024
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_UPGRADE_HEADER = re.compile(rb"\r\nupgrade:([^\r\n]*)", re.IGNORECASE)
_TOO_LARGE = (
    b'{"error":{"code":"too_large","message":"A URL and its headers may have at most 65,536 bytes."}}'
)
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: application/json\r\n"
    b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(_TOO_LARGE), _TOO_LARGE)
)


class Connection(asyncio.Protocol):
    """Stands between a socket and uvicorn's protocol, which it knows only as an `asyncio.Protocol`.

    It bounds the size of a request's head and the wait for it, and cuts off a client that stops reading.
    It declines any upgrade but a WebSocket's, since uvicorn would drop the body of such a request.
    A response finds it in `scope["state"]["connection"]`. Responses are written straight to the socket.
    """

    def __init__(self, stall_seconds: float, app_state: dict[str, Any], **options: Any) -> None:
        self.was_cut_off = False
        self._stall_seconds = stall_seconds
        self._uvicorn = HttpToolsProtocol(app_state={**app_state, "connection": self}, **options)
        # A second parser, which only tells where heads begin and end.
        self._parser = httptools.HttpRequestParser(self)
        # This is None while a body is being read.
        self._head_bytes: int | None = 0
        # The start of the next request, held back until its head is whole. It is None within a request.
        self._held: bytearray | None = bytearray()
        self._open_requests = 0
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def close(self) -> None:
        """Close the connection, so that a client can tell an unfinished response from a whole one."""
        self._transport.close()

    def cut_off(self) -> None:
        """Drop the connection of a client that has stopped reading."""
        self.was_cut_off = True
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._uvicorn.connection_made(self._transport)
        self._wait_for_a_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._uvicorn.connection_lost(exc)
        self._stop_timer("idle")
        self._stop_timer("stall")
        # Both refer back to this object, which would otherwise wait for the garbage collector.
        del self._uvicorn, self._parser

    def data_received(self, data: bytes) -> None:
        if self._held is not None:
            searched = max(len(self._held) - 2, 0)
            self._held += data if self._held else data.lstrip(b"\r\n")
            if end := _END_OF_HEAD.search(self._held, searched, _MAX_HEAD_BYTES):
                data = _without_upgrade(bytes(self._held[: end.end()])) + self._held[end.end() :]
            elif len(self._held) < _MAX_HEAD_BYTES and (not self._held or self._held[:1].isupper()):
                return
            else:
                # It is too long, or starts with no method. Either is refused below.
                data = bytes(self._held)
            self._held = None
        if self._head_bytes is not None:
            room = _MAX_HEAD_BYTES - self._head_bytes
            self._head_bytes += min(len(data), room)
            self._pass_on(data[:room])
            data = data[room:]
            if self._head_bytes == _MAX_HEAD_BYTES:
                self._transport.write(_REFUSAL)
                self.close()
        if data and not self._transport.is_closing():
            self._pass_on(data)

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()
        self._timers["stall"] = asyncio.get_running_loop().call_later(self._stall_seconds, self.cut_off)

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()
        self._stop_timer("stall")

    def on_message_begin(self) -> None:
        self._held = None

    def on_headers_complete(self) -> None:
        self._head_bytes = None

    def on_message_complete(self) -> None:
        self._head_bytes, self._held = 0, bytearray()

    def note_request(self) -> None:
        """Count the connection as busy until the current task, which serves one request, has ended."""
        self._open_requests += 1
        self._stop_timer("idle")
        cast(asyncio.Task[None], asyncio.current_task()).add_done_callback(self._end_request)

    def _end_request(self, _task: object) -> None:
        self._open_requests -= 1
        self._wait_for_a_request()

    def _wait_for_a_request(self) -> None:
        if not self._open_requests and not self._transport.is_closing():
            self._timers["idle"] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.close)

    def _pass_on(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            # uvicorn's parser meets the same error, and uvicorn answers it.
            pass
        except httptools.HttpParserUpgrade:
            # The head of a pipelined request was not held back. It must not be served without its body.
            if self._parser.get_method() != b"GET":
                self.close()
                return
        self._uvicorn.data_received(data)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()


def _without_upgrade(head: bytes) -> bytes:
    """Removes the `Upgrade` headers of a request, unless it opens a WebSocket. A server may ignore them."""
    offered = [value.strip().lower() for value in _UPGRADE_HEADER.findall(head)]
    if not offered or (offered == [b"websocket"] and head.startswith(b"GET ")):
        return head
    return _UPGRADE_HEADER.sub(b"", head)


def noting_requests(app: ASGIApp) -> ASGIApp:
    """Wrap an app so that each request makes itself known to its connection."""

    # This is no coroutine, since each streamed token would have to pass through it.
    def serve(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope["state"]["connection"].note_request()
        return app(scope, receive, send)

    return serve
