"""Checks a model request's messages by the rules of the strictest providers."""

from typing import Any

_MAY_FOLLOW = {
    None: {"system", "user"},
    "system": {"user"},
    "user": {"assistant"},
    "assistant": {"user", "tool"},
    "tool": {"tool", "assistant"},
}


def fault_in_history(body: dict[str, Any]) -> str | None:
    """Returns why the strictest of providers would refuse these messages, if it would."""
    previous: str | None = None
    awaited: list[str] = []
    ids: list[str] = []
    for message in body["messages"]:
        role, calls = message["role"], message.get("tool_calls") or []
        if role not in _MAY_FOLLOW[previous]:
            return f"a {role} message follows {previous or 'nothing'}"
        if not message.get("content") and not calls:
            return f"an empty {role} message"
        if calls and not body.get("tools"):
            return "tool calls in a request without tools"
        if role == "tool":
            if not awaited or message["tool_call_id"] != awaited.pop(0):
                return "a result that does not answer the next call"
        elif awaited:
            return "a call without its result"
        awaited += [call["id"] for call in calls]
        ids += [call["id"] for call in calls]
        previous = role
    if len(ids) != len(set(ids)):
        return "two calls with one id"
    if awaited or previous not in ("user", "tool"):
        return "nothing is left for the model to answer"
    return None
