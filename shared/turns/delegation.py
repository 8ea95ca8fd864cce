"""The names by which a turn offers its sub-agents to the model, and shows their tool calls to the user."""

import re
from uuid import UUID

DELEGATE_PREFIX = "ask_"

_CHILD_CALL_ID = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}):")


def child_call_id(child_id: UUID, call_id: str) -> str:
    """Returns the id under which a parent waits for a decision on its child's call.

    Some providers number their calls, so the child's own id may be that of another call in the family.
    """
    return f"{child_id}:{call_id}"


def child_of(call_id: str) -> UUID | None:
    """Returns the child turn that made a waiting call, or None if the call is the parent's own."""
    return UUID(match[1]) if (match := _CHILD_CALL_ID.match(call_id)) else None
