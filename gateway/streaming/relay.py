"""Tracks a gateway's open readers, and runs their keep-alives and the checks of their turns and callers."""

import asyncio
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from prometheus_client import Gauge

from gateway.auth.authenticator import User
from gateway.auth.revocations import Revocations
from gateway.streaming.cursor import EventCursor
from gateway.streaming.reader import Reader
from gateway.turn_store import Turn
from shared.backends import Backends
from shared.background import every
from shared.bus.turn_log import channel
from shared.turns.state import live_among

OPEN_STREAMS = Gauge("anabranch_open_streams", "Event streams that this gateway is serving.")

_QUIET_SECONDS = 1
_EXPECTED_SECONDS = 1


class _EarlySubscription:
    """Keeps a turn's channel subscribed from before the turn is stored until its first reader opens."""

    def __init__(self) -> None:
        self.made_at = time.monotonic()
        self.is_confirmed = False
        self.has_missed_events = False

    def on_subscribed(self) -> None:
        self.has_missed_events |= self.is_confirmed
        self.is_confirmed = True

    def on_message(self, data: bytes) -> None:
        self.has_missed_events = True


class Relay:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self.revocations = Revocations(backends.db)
        self._readers: set[Reader] = set()
        self._expected: dict[UUID, _EarlySubscription] = {}
        self._leaving = False

    def expect(self, turn_id: UUID) -> None:
        """Subscribes to a turn that is about to be stored, so that its first reader need not read the log.

        The subscription lapses if no reader opens soon.
        """
        if turn_id not in self._expected:
            self._expected[turn_id] = early = _EarlySubscription()
            self._backends.subscriber.subscribe(channel(turn_id), early)

    @contextmanager
    def reader(self, turn: Turn, after: EventCursor | None, user: User) -> Iterator[Reader]:
        reader, name = Reader(self._backends, turn, after), channel(turn.id)
        if self._leaving:
            reader.stop()
        self._readers.add(reader)
        self._backends.subscriber.subscribe(name, reader)
        if early := self._expected.pop(turn.id, None):
            self._backends.subscriber.unsubscribe(name, early)
            if early.is_confirmed and not early.has_missed_events:
                reader.assume_empty_log()
        try:
            with OPEN_STREAMS.track_inprogress(), self.revocations.watch(user, reader.stop):
                yield reader
        finally:
            self._backends.subscriber.unsubscribe(name, reader)
            self._readers.remove(reader)

    def background_tasks(self) -> list[Coroutine[Any, Any, None]]:
        # Separate loops, so that keep-alives go out while Postgres is slow.
        tick_seconds = min(1, self._backends.settings.keep_alive_seconds / 2)
        return [
            every(tick_seconds, self._tick),
            every(_QUIET_SECONDS, self._check_rows),
            self.revocations.run(),
        ]

    async def drain(self) -> None:
        """Gives streams time to finish at shutdown, then breaks them so that clients resume elsewhere."""
        asyncio.get_running_loop().call_later(self._backends.settings.drain_seconds, self._leave)

    def _leave(self) -> None:
        self._leaving = True
        for reader in self._readers:
            reader.stop()

    async def _tick(self) -> None:
        for reader in self._readers:
            reader.on_tick()
        since = time.monotonic() - _EXPECTED_SECONDS
        for turn_id in [turn_id for turn_id, early in self._expected.items() if early.made_at < since]:
            self._backends.subscriber.unsubscribe(channel(turn_id), self._expected.pop(turn_id))

    async def _check_rows(self) -> None:
        """Looks up quiet turns in Postgres, in case the event for their end or their wait was lost."""
        since = time.monotonic() - _QUIET_SECONDS
        if quiet := [reader for reader in self._readers if reader.heard_at < since]:
            async with self._backends.db.connection() as conn:
                live = await live_among(conn, {reader.turn.id for reader in quiet})
            for reader in quiet:
                if (turn := live.get(reader.turn.id)) is None:
                    reader.on_ended()
                elif turn.status == "waiting":
                    reader.on_waiting(turn.attempt)
