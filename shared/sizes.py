"""Refuses a text or a JSON value that is larger than its limit."""

import msgspec

from shared.errors import TooLarge
from shared.settings import variable_for
from shared.settings.limits import Limits


def check_size(what: str, value: str, limits: Limits) -> None:
    if len(value.encode()) > limits.max_message_bytes:
        message = f"{what} may have at most {limits.max_message_bytes:,} bytes. Send a shorter one."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_MESSAGE_BYTES")


def check_json_size(what: str, value: object, limits: Limits, limit: str) -> None:
    """Refuses a value whose JSON is larger than the setting that `limit` names."""
    if len(msgspec.json.encode(value)) > (most := getattr(limits, limit)):
        message = f"{what} may have at most {most:,} bytes. Send less."
        raise TooLarge("too_large", message, setting=variable_for(limit))
