"""The cursor that is sent as each event's `id:`. A client can resume from it at any gateway."""

import re
from typing import NamedTuple

from shared.bus.turn_log import START, Position
from shared.errors import Invalid

END = "end"

_FORM = re.compile(r"([0-9]{1,15})-([0-9]{1,15})-([0-9a-f]{1,8})")


class EventCursor(NamedTuple):
    position: Position = START
    # The CRC-32 of the answer as the reader has it, to be held against the stored one at the end.
    checksum: int = 0


def format_cursor(position: Position, checksum: int) -> str:
    return f"{position.epoch}-{position.sequence}-{checksum:x}"


def parse_cursor(text: str) -> EventCursor:
    if not (match := _FORM.fullmatch(text)):
        raise Invalid("invalid_cursor", "The cursor is not the `id:` of an event. Leave it out to read all.")
    return EventCursor(Position(int(match[1]), int(match[2])), int(match[3], 16))
