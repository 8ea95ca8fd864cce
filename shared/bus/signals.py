"""Hints about a turn. Each is also on the turn's row, so one that is lost only costs time."""

from uuid import UUID

import structlog
from redis.asyncio import Redis

from shared.bus.connections import using_redis
from shared.bus.turn_log import ENDED, channel, flag
from shared.errors import Unavailable

log = structlog.get_logger()

ABORTS = b"anabranch:aborts"
_FLAG_SECONDS = 60


async def signal_abort(redis: Redis, turn_id: UUID) -> None:
    """The flag is seen between chunks; the message cuts a silent model or a slow tool."""
    try:
        async with using_redis(0.5), redis.pipeline(transaction=False) as pipe:
            pipe.set(flag(turn_id), "abort", ex=_FLAG_SECONDS, nx=True)
            pipe.publish(ABORTS, str(turn_id))
            await pipe.execute()
    except Unavailable:
        log.warning("abort_not_signalled", turn_id=turn_id)


async def signal_end(redis: Redis, turn_id: UUID) -> None:
    """For a turn that was ended by someone other than its worker: its readers go to the rows."""
    try:
        async with using_redis(0.5):
            await redis.publish(channel(turn_id), ENDED)
    except Unavailable:
        log.warning("end_not_signalled", turn_id=turn_id)
