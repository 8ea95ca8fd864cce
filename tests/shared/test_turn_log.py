"""What a turn's log takes from whom."""

from uuid import uuid4

import pytest

from shared.bus.signals import signal_abort
from shared.bus.turn_log import (
    Batch,
    LogWriter,
    Position,
    channel,
    erase_logs,
    first_epoch,
    read_log,
    take_over_log,
)


@pytest.mark.parametrize("in_full", [False, True])
async def test_a_log_takes_only_what_follows_on(backends, in_full):
    turn_id, writer = uuid4(), LogWriter(backends.bus, 60)

    async def append(epoch, sequence, *events, in_full=in_full):
        return (await writer.append([Batch(channel(turn_id), epoch, sequence, list(events), in_full)])).get(0)

    async def after(epoch, sequence):
        return [event for _, event in await read_log(backends.bus, turn_id, Position(epoch, sequence), 9)]

    assert [await append(1, 0, b"a", "é".encode()), await append(1, 2, b"c")] == [None, None]
    assert [await append(1, 0, b"x"), await append(1, 2, b"x"), await append(1, 5, b"x")] == ["lost"] * 3
    assert await after(1, 1) == ["é".encode(), b"c"]

    assert await append(2, 0, b"reset") is None
    assert await append(1, 3, b"x") == ("fenced" if in_full else "lost")
    assert await append(1, 0, b"x") == "fenced"
    assert (await after(1, 3), await after(2, 1), await after(3, 0)) == ([b"reset"], [], [])

    await signal_abort(backends.bus, turn_id)
    assert await append(2, 1, b"d", in_full=True) == "abort"
    assert 0 < await backends.redis.ttl(channel(turn_id)) <= 60

    await erase_logs(backends.bus, [turn_id])
    assert await append(2, 2, b"x") == ("fenced" if in_full else "lost")
    assert await append(3, 0, b"x") == "fenced"
    assert not await backends.redis.exists(channel(turn_id))


@pytest.mark.parametrize("in_full", [False, True])
async def test_an_attempt_that_was_taken_over_can_publish_no_more(backends, in_full):
    turn_id, writer, epoch = uuid4(), LogWriter(backends.bus, 60), first_epoch(1)

    async def append(epoch, sequence, event):
        return (await writer.append([Batch(channel(turn_id), epoch, sequence, [event], in_full)])).get(0)

    await append(epoch, 0, b"a")
    assert [await take_over_log(backends.bus, turn_id, attempt, 60) for attempt in (2, 2, 3)] == [[b"a"]] * 3
    assert await append(epoch, 1, b"late") == ("fenced" if in_full else "lost")
    assert [await append(epoch + 1, 0, b"late"), await append(first_epoch(2) + 1, 0, b"late")] == [
        "fenced"
    ] * 2
    assert await append(first_epoch(3) + 1, 0, b"reset") is None
