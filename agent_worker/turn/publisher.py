"""Publishes the events of all of a worker's turns, in one round trip a flush."""

import asyncio
from collections.abc import Callable, Sequence
from uuid import UUID

import msgspec

from shared.background import wait_until_set
from shared.bus.turn_log import START, Batch, LogWriter, Verdict, channel, first_epoch
from shared.events import AnswerDelta, Event, Reset, ThoughtDelta

_encode = msgspec.json.Encoder().encode


class TurnStream:
    """Queues one attempt's events. If readers may have missed any, a `reset` event replaces the queue."""

    def __init__(
        self,
        publisher: "Publisher",
        turn_id: UUID,
        attempt: int,
        snapshot: Callable[[], Reset],
        on_verdict: Callable[[Verdict], None],
    ) -> None:
        self._publisher = publisher
        self._channel = channel(turn_id)
        self._snapshot = snapshot
        self._on_verdict = on_verdict
        self._epoch, self._sequence = first_epoch(attempt), 0
        self._pending: list[Event] = []
        self._needs_snapshot = self._epoch != START.epoch
        self._closed = False
        self._check_is_due = False

    def add(self, event: Event) -> None:
        """Queues an event for the next flush. A delta joins one of its kind that is still queued."""
        if self._needs_snapshot:
            return
        last = self._pending[-1] if self._pending else None
        if isinstance(last, AnswerDelta | ThoughtDelta) and type(event) is type(last):
            last.text += event.text
        else:
            self._pending.append(event)
            self._publisher.mark(self)

    def restart(self) -> None:
        self._needs_snapshot = True
        self._publisher.mark(self)

    def probe(self) -> None:
        self._check_is_due = True
        self._publisher.mark(self)

    def close(self, last_events: Sequence[Event]) -> None:
        """Queues the turn's last events. They are not retried, since Postgres has the end too."""
        self._snapshot_if_due()
        self._pending += last_events
        self._closed = True
        self.probe()
        self._publisher.forget(self)

    def take_batch(self) -> Batch:
        self._snapshot_if_due()
        events, self._pending = self._pending, []
        batch = Batch(
            self._channel, self._epoch, self._sequence, list(map(_encode, events)), self._check_is_due
        )
        self._check_is_due = False
        self._sequence += len(events)
        return batch

    def settle(self, verdict: Verdict) -> None:
        if self._closed:
            return
        if verdict == "lost":
            self.restart()
        elif verdict == "unreachable":
            # The next probe tries again. A snapshot with every flush would be wasted while Redis is down.
            self._needs_snapshot = True
        else:
            self._on_verdict(verdict)

    def _snapshot_if_due(self) -> None:
        if self._needs_snapshot:
            self._epoch, self._sequence, self._needs_snapshot = self._epoch + 1, 0, False
            self._pending = [self._snapshot()]


class Publisher:
    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        self._open: set[TurnStream] = set()
        self._marked: dict[TurnStream, None] = {}
        self._has_work = asyncio.Event()
        self._idle = asyncio.Event()

    def open(
        self,
        turn_id: UUID,
        attempt: int,
        snapshot: Callable[[], Reset],
        on_verdict: Callable[[Verdict], None],
    ) -> TurnStream:
        stream = TurnStream(self, turn_id, attempt, snapshot, on_verdict)
        self._open.add(stream)
        if attempt > 1:
            self.mark(stream)
        return stream

    def mark(self, stream: TurnStream) -> None:
        self._marked[stream] = None
        self._has_work.set()
        self._idle.clear()

    def forget(self, stream: TurnStream) -> None:
        self._open.discard(stream)

    async def probe(self) -> None:
        """Has the next flush verify each turn's replay log, read its abort flag and extend its expiry."""
        for stream in self._open:
            stream.probe()

    async def flushed(self, seconds: float) -> None:
        await wait_until_set(self._idle, seconds)

    async def run(self) -> None:
        while True:
            if not self._marked:
                self._idle.set()
                self._has_work.clear()
                await self._has_work.wait()
            await self._flush()

    async def _flush(self) -> None:
        streams, self._marked = list(self._marked), {}
        verdicts = await self._writer.append([stream.take_batch() for stream in streams])
        for place, verdict in verdicts.items():
            streams[place].settle(verdict)
