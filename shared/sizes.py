"""Refuses a text or a JSON value that is larger than its limit, and words a size for a user."""

import msgspec

from shared.errors import TooLarge
from shared.settings import variable_for
from shared.settings.limits import Limits


def readable_size(size: float) -> str:
    """Returns a number of bytes as, say, `20 MiB`. It rounds down, so that a limit is never overstated."""
    for unit, unit_bytes in ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if size >= unit_bytes:
            return f"{size * 10 // unit_bytes / 10:g} {unit}"
    return f"{size:,.0f} bytes"


def check_size(what: str, value: str, limits: Limits, limit: str = "max_message_bytes") -> None:
    if len(value.encode()) > (most := getattr(limits, limit)):
        message = f"{what} may have at most {readable_size(most)}. Send a shorter one."
        raise TooLarge("too_large", message, setting=variable_for(limit))


def check_json_size(what: str, value: object, limits: Limits, limit: str) -> None:
    """Refuses a value whose JSON is larger than the setting that `limit` names."""
    if len(msgspec.json.encode(value)) > (most := getattr(limits, limit)):
        message = f"{what} may have at most {readable_size(most)}. Send less."
        raise TooLarge("too_large", message, setting=variable_for(limit))
