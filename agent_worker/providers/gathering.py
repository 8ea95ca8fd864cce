"""Gathers the deltas of speaking models, by leaving their sockets unread for a moment.

Waking for a packet costs far more than reading it, in the worker, in Redis and in the gateway alike. So many
sockets are read at the same moment, and their deltas travel on in one flush.
"""

import asyncio
import math
from collections import deque

# The pause grows with the load, so an idle worker streams smoothly and a busy one cheaply.
_LEAST_PAUSE = 0.005
_PAUSE_PER_REPLY = 0.003
_LONGEST_PAUSE = 0.12
# More are read in shifts, so that a gateway passes one shift on while the worker reads the next.
_REPLIES_PER_SHIFT = 64


def pause_for(replies: int) -> float:
    return min(_LEAST_PAUSE + replies * _PAUSE_PER_REPLY, _LONGEST_PAUSE)


class Gathering:
    def __init__(self) -> None:
        self.open_replies = 0
        self._paused: deque[asyncio.Transport] = deque()

    def pause(self, socket: asyncio.Transport) -> None:
        """Leaves the socket unread until its shift comes. The kernel holds what arrives meanwhile."""
        if not self._paused:
            self._plan_a_shift()
        socket.pause_reading()
        self._paused.append(socket)

    def _plan_a_shift(self) -> None:
        replies = max(self.open_replies, len(self._paused), 1)
        shifts = math.ceil(replies / _REPLIES_PER_SHIFT)
        size = math.ceil(replies / shifts) if shifts > 1 else _REPLIES_PER_SHIFT
        asyncio.get_running_loop().call_later(pause_for(replies) / shifts, self._read_a_shift, size)

    def _read_a_shift(self, size: int) -> None:
        for _ in range(min(size, len(self._paused))):
            if not (socket := self._paused.popleft()).is_closing():
                socket.resume_reading()
        if self._paused:
            self._plan_a_shift()
