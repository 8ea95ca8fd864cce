"""Finds free TCP ports on the loopback interface."""

import random
import socket

from anabranch.errors import PortTaken, StackError

LOOPBACK = "127.0.0.1"
# Below the range that systems give to outgoing connections, so a port stays free while its server restarts.
_QUIET_PORTS = range(15_000, 32_000)
_GATEWAY_PORTS = range(8000, 8100)
# Ports already returned by this module. They look free until their server has started.
_handed_out: set[int] = set()


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def gateway_port(wanted: int | None) -> int:
    """Return the port that was asked for, or else the first free one from the usual port up."""
    if wanted and not is_free(wanted):
        raise PortTaken(wanted)
    port = wanted or next(filter(is_free, _GATEWAY_PORTS), None) or free_port()
    _handed_out.add(port)
    return port


def free_port() -> int:
    for port in random.SystemRandom().sample(_QUIET_PORTS, 100):
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port
    raise StackError(f"Found no free port on {LOOPBACK}.")
