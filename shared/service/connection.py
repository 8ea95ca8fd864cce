"""One HTTP connection, with the bounds that uvicorn's own leaves out."""

import asyncio
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 64 * 1024
_HEAD_SECONDS = 75
_TOO_LARGE = (
    b'{"error":{"code":"too_large","message":"A URL and its headers may have at most 65,536 bytes."}}'
)
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: application/json\r\n"
    b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(_TOO_LARGE), _TOO_LARGE)
)


class Connection(HttpToolsProtocol):
    """Bounds a request's head, cuts off a client that has stopped reading, and lets a response break it."""

    stall_seconds: ClassVar[float]
    _stall: asyncio.TimerHandle | None = None
    _head_deadline: asyncio.TimerHandle | None = None
    # None while a body is being read.
    _head_bytes: int | None = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _cancel(self._head_deadline)
        _cancel(self._stall)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._await_head()
            room = _MAX_HEAD_BYTES - self._head_bytes
            self._head_bytes += min(len(data), room)
            super().data_received(data[:room])
            data = data[room:]
            if self._head_bytes == _MAX_HEAD_BYTES:
                self.transport.write(_REFUSAL)
                self.transport.close()
        if data and not self.transport.is_closing():
            super().data_received(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["state"]["break_connection"] = self.transport.close

    def on_headers_complete(self) -> None:
        _cancel(self._head_deadline)
        self._head_bytes = self._head_deadline = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = self.loop.call_later(self.stall_seconds, self._cut_off)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._stall)

    def _await_head(self) -> None:
        # Not while a response is under way: some clients send a stray line end after a body.
        if self._head_deadline is None and (self.cycle is None or self.cycle.response_complete):
            self._head_deadline = self.loop.call_later(_HEAD_SECONDS, self.transport.close)

    def _cut_off(self) -> None:
        self.scope["state"]["cut_off"] = True
        self.transport.abort()


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
