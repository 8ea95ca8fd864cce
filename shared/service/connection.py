"""uvicorn's HTTP protocol, with the limits on a client that uvicorn does not have."""

import asyncio
from dataclasses import dataclass
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 64 * 1024
_TOO_LARGE = (
    b'{"error":{"code":"too_large","message":"A URL and its headers may have at most 65,536 bytes."}}'
)
_TOO_LARGE_RESPONSE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: application/json\r\n"
    b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(_TOO_LARGE), _TOO_LARGE)
)


@dataclass(slots=True)
class Connection:
    """Lets a response end its client's connection. It is in `scope["state"]["connection"]`."""

    transport: asyncio.Transport
    was_cut_off: bool = False

    def close(self) -> None:
        """Closes the connection, so that a client can tell an unfinished response from a whole one."""
        self.transport.close()

    def cut_off(self) -> None:
        """Drops the connection of a client that has stopped reading."""
        self.was_cut_off = True
        self.transport.abort()


class HttpProtocol(HttpToolsProtocol):
    """Limits the size of a request's head and the wait for it, and cuts off a client that stops reading.

    It also ignores an offer to upgrade to anything but a WebSocket, where uvicorn would drop the body.
    """

    def __init__(self, slow_reader_seconds: float, **options: Any) -> None:
        super().__init__(**options)
        self._slow_reader_seconds = slow_reader_seconds
        self._slow_reader_timer: asyncio.TimerHandle | None = None
        # Counts from the last end of a head or piece of a body, so it bounds a body's trailers too.
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connection = Connection(transport)
        self.app_state = {**self.app_state, "connection": self._connection}
        # uvicorn starts this timer only after a response.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self.resume_writing()

    def data_received(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self.transport.is_closing():
            piece = rest[: _MAX_HEAD_BYTES - self._head_bytes]
            self._head_bytes += len(piece)
            try:
                try:
                    self.parser.feed_data(piece)
                except httptools.HttpParserUpgrade as upgrade:
                    if self.scope["method"] == "GET" and super()._should_upgrade():
                        self.handle_websocket_upgrade()
                        return
                    # The parser has stopped at the end of the head.
                    piece = piece[: upgrade.args[0]]
                    self._parse_head_without_upgrade()
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self.send_400_response("Invalid HTTP request received.")
                return
            rest = rest[len(piece) :]
            if self._head_bytes == _MAX_HEAD_BYTES:
                self.transport.write(_TOO_LARGE_RESPONSE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        # uvicorn would stop the timer at the first byte, and then wait for the rest of the head for ever.
        self._unset_keepalive_if_required()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._slow_reader_timer = self.loop.call_later(self._slow_reader_seconds, self._connection.cut_off)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._slow_reader_timer:
            self._slow_reader_timer.cancel()

    def _should_upgrade(self) -> bool:
        """Makes uvicorn skip every request that offers an upgrade, so that `data_received` can handle it."""
        return True

    def _parse_head_without_upgrade(self) -> None:
        """Starts the current request again without its `Upgrade` header, so that its body is read."""
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        # The old parser takes no more if the request said `Connection: close`.
        self.parser = httptools.HttpRequestParser(self)
        self.parser.feed_data(b"\r\n".join(lines) + b"\r\n\r\n")
