"""Messages for the tests, made from their columns as the worker makes them."""

from uuid import uuid4

import msgspec

from shared.chats.columns import from_columns


def said(role, content, **columns):
    result = {"is_error": False, "performance": {"response_time_ms": 0}}
    row = {"uid": uuid4(), "role": role, "content": content, "sources": [], "metadata": result}
    return from_columns(row | {"tool_call_id": "call"} | msgspec.to_builtins(columns))
