"""Refuses a text or a JSON value that is larger than its limit."""

import msgspec

from shared.errors import TooLarge
from shared.settings import variable_for
from shared.settings.limits import Limits


def check_size(what: str, value: str, limits: Limits, limit: str = "max_message_bytes") -> None:
    if len(value.encode()) > (most := getattr(limits, limit)):
        message = f"{what} may have at most {most:,} bytes. Send a shorter one."
        raise TooLarge("too_large", message, setting=variable_for(limit))


def check_json_size(what: str, value: object, limits: Limits, limit: str) -> None:
    """Refuses a value whose JSON is larger than the setting that `limit` names."""
    if len(msgspec.json.encode(value)) > (most := getattr(limits, limit)):
        message = f"{what} may have at most {most:,} bytes. Send less."
        raise TooLarge("too_large", message, setting=variable_for(limit))
