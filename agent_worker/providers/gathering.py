"""Gathers the deltas of speaking models, by leaving their sockets unread for a moment.

Waking for a packet costs far more than reading it, in the worker, in Redis and in the gateway alike. So all
the sockets are read at the same moment, and their deltas travel on in one flush.
"""

import asyncio

# The pause grows with the load, so an idle worker streams smoothly and a busy one cheaply.
_LEAST_PAUSE = 0.015
_PAUSE_PER_REPLY = 0.0017
_LONGEST_PAUSE = 0.12


class Gathering:
    def __init__(self) -> None:
        self.open_replies = 0
        self._paused: list[asyncio.Transport] = []

    def pause(self, socket: asyncio.Transport) -> None:
        """Leaves the socket unread until all are read again. The kernel holds what comes meanwhile."""
        if not self._paused:
            seconds = min(_LEAST_PAUSE + self.open_replies * _PAUSE_PER_REPLY, _LONGEST_PAUSE)
            asyncio.get_running_loop().call_later(seconds, self._resume_all)
        socket.pause_reading()
        self._paused.append(socket)

    def _resume_all(self) -> None:
        sockets, self._paused = self._paused, []
        for socket in sockets:
            if not socket.is_closing():
                socket.resume_reading()
