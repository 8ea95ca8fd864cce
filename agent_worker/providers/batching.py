"""Collects the packets of streaming replies, and passes them on in batches.

A packet holds about one token. Parsing, publishing and relaying cost about as much for several tokens as for
one, and less for many replies at the same moment. So all of a worker's replies share one timer.
"""

import asyncio
import math
from collections import deque
from itertools import islice

# The interval between a reply's batches grows with the number of replies, but text still appears smoothly.
_INTERVAL_PER_REPLY = 0.005
_LONGEST_INTERVAL = 0.035
# More replies take turns in groups, so that a gateway relays one group while the worker parses the next.
_GROUP_SIZE = 64
_MAX_BATCH_BYTES = 32 * 1024
# What ends an HTTP body that is sent in chunks.
_LAST_CHUNK = b"0\r\n\r\n"


class Batcher:
    """Flushes each of its buffers once in each interval."""

    def __init__(self) -> None:
        self._buffers: deque[PacketBuffer] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, buffer: "PacketBuffer") -> None:
        self._buffers.append(buffer)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_INTERVAL_PER_REPLY, self._flush_a_group)

    def remove(self, buffer: "PacketBuffer") -> None:
        self._buffers.remove(buffer)

    def _flush_a_group(self) -> None:
        self._timer = None
        if replies := len(self._buffers):
            groups = math.ceil(replies / _GROUP_SIZE)
            interval = min(replies * _INTERVAL_PER_REPLY, _LONGEST_INTERVAL)
            self._timer = asyncio.get_running_loop().call_later(interval / groups, self._flush_a_group)
            group = list(islice(self._buffers, math.ceil(replies / groups)))
            self._buffers.rotate(-len(group))
            for buffer in group:
                buffer.flush()


class PacketBuffer(asyncio.Protocol):
    """Stands between a connection and its HTTP client's protocol until `detach`, and holds what arrives.

    The socket is read as usual. The end of the body, or of the connection, is passed on at once.
    """

    def __init__(self, transport: asyncio.Transport, batcher: Batcher) -> None:
        self._transport, self._batcher = transport, batcher
        protocol = transport.get_protocol()
        assert isinstance(protocol, asyncio.Protocol)
        self._protocol = protocol
        self._held = b""
        self._is_attached = True
        transport.set_protocol(self)
        batcher.add(self)

    def detach(self) -> None:
        """Gives the connection back to the client, which may use it for another request."""
        if self._is_attached:
            self._is_attached = False
            self._batcher.remove(self)
            if not self._transport.is_closing():
                self._transport.set_protocol(self._protocol)

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, b""
            self._protocol.data_received(held)

    def data_received(self, data: bytes) -> None:
        self._held = held = self._held + data
        if held.endswith(_LAST_CHUNK) or len(held) > _MAX_BATCH_BYTES:
            self.flush()

    def eof_received(self) -> bool | None:
        self.flush()
        return self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self.flush()
        # The reply's reader must run first: aiohttp drops the unread part of a body that breaks off.
        asyncio.get_running_loop().call_soon(self._protocol.connection_lost, exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
