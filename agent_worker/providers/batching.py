"""Collects the packets of streaming replies, and passes them on in batches.

A packet holds about one token. Parsing, publishing and relaying cost about as much for several tokens as for
one, and less for many replies at the same moment. So all of a worker's replies share one timer.
"""

import asyncio
import math
from collections import OrderedDict
from itertools import islice
from typing import cast

import aiohttp

# The interval between a reply's batches grows with the number of replies, but text still appears smoothly.
_INTERVAL_PER_REPLY = 0.005
_LONGEST_INTERVAL = 0.035
# More replies take turns in groups, so that a gateway relays one group while the worker parses the next.
_GROUP_SIZE = 64
# A reply that sends nothing for so many intervals is no longer batched, so that a pause costs no CPU.
_QUIET_INTERVALS = 30
_MAX_BATCH_BYTES = 32 * 1024
# What ends an HTTP body that is sent in chunks.
_LAST_CHUNK = b"0\r\n\r\n"


class Batcher:
    """Holds the packets of each reply between `start` and `stop`, and passes them on at intervals."""

    def __init__(self) -> None:
        # The reply whose batch is due next comes first.
        self._buffers: OrderedDict[aiohttp.ClientResponse, _PacketBuffer] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    def start(self, response: aiohttp.ClientResponse) -> None:
        """Begins to hold the reply's packets, unless they are held already. A long pause ends that."""
        if response in self._buffers:
            return
        # A reply that has ended has given its connection back, and one of known length is no stream.
        transport = response.connection and response.connection.transport
        if not transport or transport.is_closing() or response.content_length is not None:
            return
        self._buffers[response] = _PacketBuffer(transport)
        # From the body's end on, another request may use the connection.
        response.content.on_eof(lambda: self.stop(response))
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_INTERVAL_PER_REPLY, self._flush_a_group)

    def stop(self, response: aiohttp.ClientResponse) -> None:
        if buffer := self._buffers.pop(response, None):
            buffer.detach()

    def _flush_a_group(self) -> None:
        self._timer = None
        if replies := len(self._buffers):
            groups = math.ceil(replies / _GROUP_SIZE)
            interval = min(replies * _INTERVAL_PER_REPLY, _LONGEST_INTERVAL)
            self._timer = asyncio.get_running_loop().call_later(interval / groups, self._flush_a_group)
            for response, buffer in list(islice(self._buffers.items(), math.ceil(replies / groups))):
                self._buffers.move_to_end(response)
                buffer.flush()
                buffer.quiet_intervals += 1
                if buffer.quiet_intervals > _QUIET_INTERVALS:
                    self.stop(response)


class _PacketBuffer(asyncio.Protocol):
    """Stands between a connection and aiohttp's protocol until `detach`, and holds what arrives.

    The socket is read as usual. The end of the body, or of the connection, is passed on at once.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._protocol = cast(asyncio.Protocol, transport.get_protocol())
        self._held = b""
        self.quiet_intervals = 0
        transport.set_protocol(self)

    def detach(self) -> None:
        if not self._transport.is_closing():
            self._transport.set_protocol(self._protocol)

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, b""
            self._protocol.data_received(held)

    def data_received(self, data: bytes) -> None:
        self._held = held = self._held + data
        self.quiet_intervals = 0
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
