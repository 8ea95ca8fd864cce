"""Reads one turn's events, in order, for one client.

Live events are used while none is missing. After a gap the reader reads the replay log, and if the turn has
ended and the log lacks its last event, the stored answer in Postgres.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from zlib import crc32

import msgspec

from gateway.streaming.cursor import END, EventCursor, format_cursor
from gateway.turn_store import Turn, stored_ending, stored_wait
from shared.backends import Backends
from shared.bus.turn_log import ENDED, START, Position, after_wait, attempt_at, parse_published, read_log
from shared.errors import Unavailable
from shared.events import Aborted, AnswerDelta, Event, LastEvent, Reset, TurnResumed, TurnStarted, TurnWaiting

# A reader that has more than this waiting drops it, and reads the log when its client is ready again.
_INBOX_BYTES = 256 * 1024
_LOG_PAGE = 256
# Later than any position in a log.
_FROM_ROWS = Position(10**14, 0)

_decode = msgspec.json.Decoder(Event).decode


class Frame(msgspec.Struct):
    """An event for a client, with its JSON as the worker encoded it and the cursor to resume after it."""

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
        self._needs_start = after is None
        self._inbox: deque[bytes] = deque()
        self._inbox_bytes = 0
        self._ended = self._behind = not turn.is_live
        self._must_report_wait = turn.status == "waiting"
        self._waiting_out_an_outage = False
        self._log_is_unchecked = False
        self._sent_at = time.monotonic()
        self._stopped = False
        self._wake = asyncio.Event()

    def on_subscribed(self) -> None:
        self._behind = True
        self._wake.set()

    def assume_empty_log(self) -> None:
        """Skips the first read of the log, for a channel that was subscribed before its turn was stored.

        Redis may have handled that subscription late. So the log is read at the next tick after all, unless
        a live event has come by then, whose position shows whether any was missed.
        """
        self._behind, self._log_is_unchecked = self._ended, True

    def on_message(self, data: bytes) -> None:
        self._log_is_unchecked = False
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

    def on_waiting(self, attempt: int) -> None:
        if self._position < after_wait(attempt):
            self._must_report_wait = True
            self._wake.set()

    @property
    def is_waiting(self) -> bool:
        """Whether the last thing that the client has been told is that the turn waits."""
        attempt = attempt_at(self._position)
        return attempt > 1 and self._position == after_wait(attempt - 1)

    def on_tick(self) -> None:
        if self._waiting_out_an_outage or self._log_is_unchecked:
            self._waiting_out_an_outage = self._log_is_unchecked = False
            self._behind = True
        if self._behind or self._keep_alive_due():
            self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    async def read(self) -> list[Frame]:
        """Waits for the next events and returns them. Returns an empty list when a keep-alive is due."""
        frames: list[Frame] = []
        while not frames:
            self._wake.clear()
            if self._stopped:
                raise Stopped
            if self._needs_start:
                frames = [self._start_frame()]
            elif self._behind:
                frames = await self._from_log()
            elif self._inbox:
                frames = self._from_inbox()
            elif self._ended and not self._waiting_out_an_outage:
                frames = await self._from_rows()
            elif self._must_report_wait and not self._ended:
                frames = await self._wait_from_rows()
            elif self._keep_alive_due():
                break
            else:
                await self._wake.wait()
        self._sent_at = time.monotonic()
        return frames

    def _keep_alive_due(self) -> bool:
        return time.monotonic() - self._sent_at >= self._backends.settings.keep_alive_seconds

    def _start_frame(self) -> Frame:
        self._needs_start, turn = False, self.turn
        started = TurnStarted(
            turn.id, turn.chat_id, turn.session_id, turn.user_message_id, turn.model, turn.agent
        )
        return Frame(format_cursor(START, 0), started, msgspec.json.encode(started))

    def _from_inbox(self) -> list[Frame]:
        entries = list(map(parse_published, self._inbox))
        self._inbox.clear()
        self._inbox_bytes = 0
        frames, self._behind = self._follow(entries)
        return frames

    async def _from_log(self) -> list[Frame]:
        self._behind = False
        try:
            entries = await read_log(self._backends.bus, self.turn.id, self._position, _LOG_PAGE)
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
        nothing_to_say = len(reset.messages) <= 1 and not any(
            each.content or each.reasoning for each in reset.messages
        )
        if nothing_to_say and (self._position, self._checksum) == EventCursor():
            return [final]
        resumed = [] if isinstance(last, Aborted) else self._resumed()
        return [*resumed, Frame(format_cursor(_FROM_ROWS, 0), reset, msgspec.json.encode(reset)), final]

    async def _wait_from_rows(self) -> list[Frame]:
        """Returns a snapshot of a waiting turn from Postgres, since its replay log may have expired."""
        self._must_report_wait, found = False, None
        with suppress(Unavailable):
            async with self._backends.db.connection() as conn:
                found = await stored_wait(conn, self.turn.id, self._backends.settings.wait_seconds)
        if found is None or self._position >= after_wait(found[0]):
            return []
        attempt, reset, waiting = found
        frames = self._resumed()
        self._checksum = crc32(reset.answer.encode())
        frames.append(self._frame(Position(after_wait(attempt).epoch, 0), reset))
        return [*frames, self._frame(after_wait(attempt), waiting)]

    def _resumed(self) -> list[Frame]:
        return [self._frame(Position(self._position.epoch, 2), TurnResumed())] if self.is_waiting else []

    def _frame(self, position: Position, event: Event) -> Frame:
        self._position = position
        return Frame(format_cursor(position, self._checksum), event, msgspec.json.encode(event))

    def _follow(self, entries: list[tuple[Position, bytes]]) -> tuple[list[Frame], bool]:
        """Advances through consecutive log entries. Returns their frames, and whether a gap stopped it."""
        frames: list[Frame] = []
        for position, json in entries:
            if position <= self._position:
                continue
            if not position.follows(self._position):
                return frames, True
            if position.sequence == 1:
                frames += self._resumed()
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
            elif isinstance(event, TurnWaiting):
                self._position = after_wait(attempt_at(position))
            elif isinstance(event, LastEvent):
                self._ended = True
                self.finished = self._checksum == crc32(event.result.answer.encode())
                return [*frames, Frame(END, event, json)] if self.finished else frames, False
            frames.append(Frame(format_cursor(self._position, self._checksum), event, json))
        return frames, False
