"""A turn's events in Redis: published live, and kept in a list for replay.

Each event has a position, `epoch-sequence`. Sequences count from 1 without gaps. The epoch rises with each
attempt, and within an attempt whenever continuity is lost; every epoch but the first begins with `reset`.
An entry is the position, a space and the event's JSON. A log holds one epoch, so its length is a sequence.
An attempt that takes a log over ends it with a marker, whose sequence is 0, until it sends its `reset`.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec

from shared.bus.commands import Command, Script, command, execute, publishing, send
from shared.bus.connections import REDIS_SECONDS
from shared.bus.nodes import Nodes
from shared.errors import Unavailable

# `lost`: the log does not end where the writer left it.
# `fenced`: a later attempt writes it, or it is erased.
# `unreachable`: its node is unavailable, and the batch may or may not have arrived.
Verdict = Literal["abort", "lost", "fenced", "unreachable"]

# Published in place of an event.
ENDED = b"ended"

_EPOCHS_PER_ATTEMPT = 1_000_000
_ERASED_SECONDS = 24 * 60 * 60
_FLUSH_SECONDS = 5
_APPEND, _READ, _TAKE_OVER = Script("append.lua"), Script("read.lua"), Script("take_over.lua")


class Position(NamedTuple):
    epoch: int
    sequence: int

    def follows(self, previous: "Position") -> bool:
        if self.epoch == previous.epoch:
            return self.sequence == previous.sequence + 1
        return self.epoch > previous.epoch and self.sequence == 1


class Batch(NamedTuple):
    """Encoded events to append to one turn's log, whose last entry should have the number `sequence`."""

    channel: bytes
    epoch: int
    sequence: int
    events: list[bytes]
    # Also read the turn's flag, check the log's epoch, and put off its expiry. An epoch's first batch does.
    check_in_full: bool


def first_epoch(attempt: int) -> int:
    return attempt * _EPOCHS_PER_ATTEMPT


START = Position(first_epoch(1), 0)


def after_wait(attempt: int) -> Position:
    """Returns the position of a reader that has been told that this attempt left the turn waiting.

    No log has that epoch, and the next attempt's `reset` follows it.
    """
    return Position(first_epoch(attempt + 1), 1)


def attempt_at(position: Position) -> int:
    return position.epoch // _EPOCHS_PER_ATTEMPT


def channel(turn_id: UUID) -> bytes:
    """Returns the name of both the turn's channel and its log. The braces keep a turn's keys on one node."""
    return f"anabranch:turn:{{{turn_id}}}:log".encode()


def flag(turn_channel: bytes) -> bytes:
    """Returns the key that is set to `abort` or `erased` to stop the turn's worker."""
    return turn_channel + b":flag"


class LogWriter:
    def __init__(self, bus: Nodes, lifetime_seconds: int) -> None:
        self._bus = bus
        self._lifetime_seconds = lifetime_seconds

    async def append(self, batches: list[Batch]) -> dict[int, Verdict]:
        """Appends and publishes the batches. Returns a verdict, by index, for each whose turn must react."""
        # In a cluster a call's keys must share a slot, and a node that hangs keeps the others' turns waiting.
        size, seconds = (1, REDIS_SECONDS) if self._bus.is_cluster else (len(batches) or 1, _FLUSH_SECONDS)
        starts = range(0, len(batches), size)
        calls = [self._call(batches[start : start + size]) for start in starts]
        await send(self._bus, calls, seconds)
        verdicts: dict[int, Verdict] = {}
        for start, call in zip(starts, calls, strict=True):
            try:
                for place, verdict in await call.reply():
                    verdicts[start + place] = verdict.decode()
            except Unavailable:
                verdicts.update(dict.fromkeys(range(start, start + size), "unreachable"))
        return verdicts

    def _call(self, batches: list[Batch]) -> Command:
        logs, flags = [], []
        packed: list[tuple[object, ...]] = []
        for log, epoch, sequence, events, check_in_full in batches:
            # As text, since Lua's MessagePack has no bytes. They are the same bytes on the wire.
            entries = [
                (b"%d-%d %b" % (epoch, number, event)).decode()
                for number, event in enumerate(events, sequence + 1)
            ]
            logs.append(log)
            if check_in_full or sequence == 0:
                flags.append(flag(log))
                packed.append((sequence, entries, epoch))
            else:
                packed.append((sequence, entries))
        return _APPEND.call(
            logs + flags, publishing(self._bus), self._lifetime_seconds, msgspec.msgpack.encode(packed)
        )


async def read_log(bus: Nodes, turn_id: UUID, after: Position, count: int) -> list[tuple[Position, bytes]]:
    (entries,) = await execute(bus, _READ.call([channel(turn_id)], *after, count))
    # Between two full checks, a fenced worker can add to a log that happens to be as long as its own.
    return [entry for entry in map(parse_published, entries) if entry[0] > after]


async def take_over_log(bus: Nodes, turn_id: UUID, attempt: int, lifetime_seconds: int) -> list[bytes]:
    """Returns the JSON of the log's events. From now on, no earlier attempt can publish more."""
    marker = b"%d-0 " % first_epoch(attempt)
    (entries,) = await execute(bus, _TAKE_OVER.call([channel(turn_id)], marker, lifetime_seconds))
    return [event for position, event in map(parse_published, entries) if position.sequence]


def parse_published(message: bytes) -> tuple[Position, bytes]:
    position, _, event = message.partition(b" ")
    epoch, _, sequence = position.partition(b"-")
    return Position(int(epoch), int(sequence)), event


async def erase_logs(bus: Nodes, turn_ids: Collection[UUID]) -> None:
    """Deletes the turns' replay logs, and sets flags that keep a late worker from writing them again."""
    logs = [channel(turn_id) for turn_id in turn_ids]
    # The flags first and by themselves, since a command that is redirected runs after those behind it.
    await execute(bus, *(command("SET", flag(log), "erased", "EX", _ERASED_SECONDS) for log in logs))
    await execute(bus, *(command("UNLINK", log) for log in logs))
