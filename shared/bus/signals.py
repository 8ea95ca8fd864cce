"""Signals a turn's abort or end through Redis. Postgres has both too, so a lost signal only costs time."""

from uuid import UUID

import structlog

from shared.bus.commands import command, execute, publishing
from shared.bus.nodes import Nodes
from shared.bus.turn_log import ENDED, channel, flag
from shared.errors import Unavailable

log = structlog.get_logger()

ABORTS = b"anabranch:aborts"
_FLAG_SECONDS = 60
_SIGNAL_SECONDS = 0.5


async def signal_abort(bus: Nodes, turn_id: UUID) -> None:
    """Tells the turn's worker to abort it, by a message and by a flag that the worker reads each second."""
    raise_flag = command("SET", flag(channel(turn_id)), "abort", "EX", _FLAG_SECONDS, "NX")
    try:
        await execute(
            bus, raise_flag, command(publishing(bus), ABORTS, str(turn_id)), seconds=_SIGNAL_SECONDS
        )
    except Unavailable:
        log.warning("abort_not_signalled", turn_id=turn_id)


async def signal_end(bus: Nodes, turn_id: UUID) -> None:
    """Tells a turn's readers to load its end from Postgres, when it was not its worker that ended it."""
    try:
        await execute(bus, command(publishing(bus), channel(turn_id), ENDED), seconds=_SIGNAL_SECONDS)
    except Unavailable:
        log.warning("end_not_signalled", turn_id=turn_id)
