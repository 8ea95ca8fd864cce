"""What the assistant has beyond the application's API: one tool, and one rule."""

import re
from datetime import date, timedelta

from anabranch.plugin import Context, hook, tool

CARD_NUMBER = re.compile(r"\b\d(?:[ -]?\d){12,18}\b")


@tool(read_only=True)
def working_days(start: date, end: date) -> int:
    """Count the working days from `start` up to, but not including, `end`."""
    return sum((start + timedelta(days)).weekday() < 5 for days in range((end - start).days))


@hook("input")
@hook("tool_result")
def redact(context: Context, text: str) -> str:
    """Keeps card numbers from the model and the chat, whether a user types one or a task holds one."""
    return CARD_NUMBER.sub("[card]", text)
