"""Hints about a turn. Each is also on the turn's row, so one that is lost only costs time."""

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
    """The message stops the turn at once. A worker that has missed it finds the flag within a second."""
    raise_flag = command("SET", flag(channel(turn_id)), "abort", "EX", _FLAG_SECONDS, "NX")
    try:
        await execute(
            bus, raise_flag, command(publishing(bus), ABORTS, str(turn_id)), seconds=_SIGNAL_SECONDS
        )
    except Unavailable:
        log.warning("abort_not_signalled", turn_id=turn_id)


async def signal_end(bus: Nodes, turn_id: UUID) -> None:
    """For a turn that was ended by someone other than its worker: its readers go to the rows."""
    try:
        await execute(bus, command(publishing(bus), channel(turn_id), ENDED), seconds=_SIGNAL_SECONDS)
    except Unavailable:
        log.warning("end_not_signalled", turn_id=turn_id)
