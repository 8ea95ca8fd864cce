"""A turn's events in Redis: published live, and kept in a stream for replay.

Each event has a position, `epoch-sequence`. Sequences count from 1 without gaps. The epoch rises with each
attempt, and within an attempt whenever continuity is lost; every epoch but the first begins with `reset`.
"""

from collections.abc import Collection
from importlib.resources import files
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec
from redis.asyncio import Redis

from shared.bus.connections import using_redis

# `lost`: the log does not end where the writer left it.
# `fenced`: a later attempt writes it, or it is erased.
Verdict = Literal["abort", "lost", "fenced"]

# Published in place of an event.
ENDED = b"ended"

_EPOCHS_PER_ATTEMPT = 1_000_000
_ERASED_SECONDS = 24 * 60 * 60
_APPEND = (files("shared.bus") / "append.lua").read_text()


class Position(NamedTuple):
    epoch: int
    sequence: int

    def follows(self, previous: "Position") -> bool:
        if self.epoch == previous.epoch:
            return self.sequence == previous.sequence + 1
        return self.epoch > previous.epoch and self.sequence == 1


class Batch(NamedTuple):
    """Events to append after `sequence`. With none, the log is only checked and kept from expiring."""

    channel: str
    epoch: int
    sequence: int
    events: list[str]


def first_epoch(attempt: int) -> int:
    return attempt * _EPOCHS_PER_ATTEMPT


START = Position(first_epoch(1), 0)


def after_wait(attempt: int) -> Position:
    """Gives the position of a reader that knows that this attempt has left the turn waiting.

    No log has that epoch, and the next attempt's `reset` follows it.
    """
    return Position(first_epoch(attempt + 1), 1)


def attempt_at(position: Position) -> int:
    return position.epoch // _EPOCHS_PER_ATTEMPT


def channel(turn_id: UUID) -> str:
    return f"anabranch:turn:{turn_id}"


def flag(turn_id: UUID) -> str:
    """The key that says `abort` or `erased`."""
    return f"{channel(turn_id)}:flag"


def _log(turn_id: UUID) -> str:
    return f"{channel(turn_id)}:log"


class LogWriter:
    def __init__(self, redis: Redis, lifetime_seconds: int) -> None:
        self._append = redis.register_script(_APPEND)
        self._lifetime_seconds = lifetime_seconds

    async def append(self, batches: list[Batch]) -> dict[int, Verdict]:
        """One round trip for all of a worker's turns. Gives verdicts by place in the list."""
        async with using_redis(5):
            verdicts = await self._append(args=(self._lifetime_seconds, msgspec.msgpack.encode(batches)))
        return {place: verdict.decode() for place, verdict in verdicts}


async def read_log(redis: Redis, turn_id: UUID, after: Position, count: int) -> list[tuple[Position, bytes]]:
    async with using_redis():
        entries = await redis.xrange(_log(turn_id), f"{after.epoch}-{after.sequence + 1}", count=count)
    return [(_position(entry_id), fields[b"e"]) for entry_id, fields in entries]


def parse_published(message: bytes) -> tuple[Position, bytes]:
    entry_id, _, event = message.partition(b" ")
    return _position(entry_id), event


async def erase_logs(redis: Redis, turn_ids: Collection[UUID]) -> None:
    """The flag keeps a worker that is late, or was paused, from writing the log anew."""
    if turn_ids:
        async with using_redis(), redis.pipeline(transaction=False) as pipe:
            for turn_id in turn_ids:
                pipe.set(flag(turn_id), "erased", ex=_ERASED_SECONDS)
                pipe.unlink(_log(turn_id))
            await pipe.execute()


def _position(entry_id: bytes) -> Position:
    epoch, _, sequence = entry_id.partition(b"-")
    return Position(int(epoch), int(sequence))
