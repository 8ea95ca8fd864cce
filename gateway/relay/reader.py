"""One client's way through a turn's events.

Live events are taken while they follow on. After a gap the reader goes to the log, and if the turn has
ended and the log does not say so, to the rows.
"""

import asyncio
import time
from collections import deque
from typing import NamedTuple
from zlib import crc32

import msgspec

from gateway.relay.cursor import END, EventCursor
from gateway.turn_store import Turn, stored_ending
from shared.backends import Backends
from shared.bus.turn_log import ENDED, Position, parse_published, read_log
from shared.errors import Unavailable
from shared.events import AnswerDelta, Event, LastEvent, Reset, TurnStarted

# A reader that has more than this waiting drops it, and reads the log when its client is ready again.
_INBOX_BYTES = 256 * 1024
_LOG_PAGE = 256
# Later than any position in a log.
_FROM_ROWS = Position(10**14, 0)

_decode = msgspec.json.Decoder(Event).decode


class Frame(NamedTuple):
    cursor: str
    event: Event
    json: bytes


class Stopped(Exception):
    """The stream cannot be finished: its client has left, the gateway is leaving, or the turn was erased."""


class Reader:
    def __init__(self, backends: Backends, turn: Turn, after: EventCursor | None) -> None:
        self.turn = turn
        self.finished = False
        self.heard_at = time.monotonic()
        self._backends = backends
        self._position, self._checksum = after or EventCursor()
        self._greet = after is None
        self._inbox: deque[bytes] = deque()
        self._inbox_bytes = 0
        self._ended = self._behind = not turn.is_live
        self._waiting_out_an_outage = False
        self._sent_at = time.monotonic()
        self._stopped = False
        self._wake = asyncio.Event()

    def on_subscribed(self) -> None:
        self._behind = True
        self._wake.set()

    def on_message(self, data: bytes) -> None:
        if data == ENDED:
            self.on_ended()
        elif self._inbox_bytes > _INBOX_BYTES:
            self._inbox.clear()
            self._inbox_bytes, self._behind = 0, True
        else:
            self._inbox.append(data)
            self._inbox_bytes += len(data)
        self.heard_at = time.monotonic()
        self._wake.set()

    def on_ended(self) -> None:
        if not self._ended:
            self._ended = self._behind = True
            self._wake.set()

    def on_tick(self) -> None:
        if self._waiting_out_an_outage:
            self._waiting_out_an_outage, self._behind = False, True
        if self._behind or self._keep_alive_due():
            self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    async def read(self) -> list[Frame]:
        """The next frames, or none when it is time for a keep-alive."""
        frames: list[Frame] = []
        while not frames:
            self._wake.clear()
            if self._stopped:
                raise Stopped
            if self._greet:
                frames = [self._greeting()]
            elif self._behind:
                frames = await self._from_log()
            elif self._inbox:
                frames = self._from_inbox()
            elif self._ended and not self._waiting_out_an_outage:
                frames = await self._from_rows()
            elif self._keep_alive_due():
                break
            else:
                await self._wake.wait()
        self._sent_at = time.monotonic()
        return frames

    def _keep_alive_due(self) -> bool:
        return time.monotonic() - self._sent_at >= self._backends.settings.keep_alive_seconds

    def _greeting(self) -> Frame:
        self._greet, turn = False, self.turn
        started = TurnStarted(turn.id, turn.chat_id, turn.session_id, turn.user_message_id, turn.model)
        return Frame(str(EventCursor()), started, msgspec.json.encode(started))

    def _from_inbox(self) -> list[Frame]:
        entries = list(map(parse_published, self._inbox))
        self._inbox.clear()
        self._inbox_bytes = 0
        frames, self._behind = self._follow(entries)
        return frames

    async def _from_log(self) -> list[Frame]:
        self._behind = False
        try:
            entries = await read_log(self._backends.redis, self.turn.id, self._position, _LOG_PAGE)
        except Unavailable:
            self._waiting_out_an_outage = not self._ended
            return []
        # A gap here means that the log was wiped. The worker will find that too, and send a `reset`.
        frames, gap = self._follow(entries)
        self._behind |= len(entries) == _LOG_PAGE and not gap
        return frames

    async def _from_rows(self) -> list[Frame]:
        try:
            async with self._backends.db.connection() as conn:
                ending = await stored_ending(conn, self.turn.id)
        except Unavailable:
            self._waiting_out_an_outage = True
            return []
        if ending is None:
            raise Stopped
        self.finished = True
        reset, last = ending
        final = Frame(END, last, msgspec.json.encode(last))
        nothing_to_say = len(reset.messages) == 1 and not reset.answer and not reset.messages[0].reasoning
        if nothing_to_say and (self._position, self._checksum) == EventCursor():
            return [final]
        return [Frame(str(EventCursor(_FROM_ROWS)), reset, msgspec.json.encode(reset)), final]

    def _follow(self, entries: list[tuple[Position, bytes]]) -> tuple[list[Frame], bool]:
        """The frames that follow on from where we are, and whether a gap came after them."""
        frames: list[Frame] = []
        for position, json in entries:
            if position <= self._position:
                continue
            if not position.follows(self._position):
                return frames, True
            self._position = position
            try:
                event = _decode(json)
            except msgspec.ValidationError:
                # A worker of a newer release has sent a type that this gateway does not know.
                continue
            if isinstance(event, AnswerDelta):
                self._checksum = crc32(event.text.encode(), self._checksum)
            elif isinstance(event, Reset):
                self._checksum = crc32(event.answer.encode())
            elif isinstance(event, LastEvent):
                self._ended = True
                self.finished = self._checksum == crc32(event.result.answer.encode())
                return [*frames, Frame(END, event, json)] if self.finished else frames, False
            frames.append(Frame(str(EventCursor(position, self._checksum)), event, json))
        return frames, False
