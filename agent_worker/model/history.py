"""Turns any history into one that the strictest provider accepts.

That is one system message, then user and assistant in turn, none of them empty, each call followed by its
result, and last something to answer. The entries that are given are never changed.
"""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from agent_worker.model.protocol import Entry
from shared.messages import ToolCall

_NO_RESULT = "The call was interrupted. Its outcome is unknown."
_NO_OUTPUT = "(no output)"
_NO_ANSWER = "(The answer was stopped here.)"
_GO_ON = "Continue."


def acceptable(entries: list[Entry], *, with_tools: bool) -> list[Entry]:
    system = "\n\n".join(each.content for each in entries if each.role == "system" and each.content.strip())
    history = [Entry("system", system)] if system else []
    for entry, results in _exchanges(entries):
        for each in [entry, *results] if with_tools else _as_text(entry, results):
            _append(history, each)
    if not history or history[-1].role not in ("user", "tool"):
        history.append(Entry("user", _GO_ON))
    return history


def _exchanges(entries: list[Entry]) -> list[tuple[Entry, list[Entry]]]:
    """Each message that says something, with a result for each of its calls, in their order."""
    exchanges = []
    awaited: dict[str | None, Entry] = {}
    for entry in entries:
        if entry.role == "tool":
            if result := awaited.pop(entry.tool_call_id, None):
                result.content = entry.content if entry.content.strip() else _NO_OUTPUT
        elif entry.role != "system" and (entry.tool_calls or entry.content.strip()):
            results = [Entry("tool", _NO_RESULT, tool_call_id=call.id) for call in entry.tool_calls or ()]
            awaited.update((result.tool_call_id, result) for result in results)
            exchanges.append((entry, results))
    return exchanges


def _as_text(entry: Entry, results: list[Entry]) -> Iterator[Entry]:
    if not entry.tool_calls:
        yield entry
        return
    yield Entry("assistant", "\n".join([entry.content, *map(_call_as_text, entry.tool_calls)]).strip())
    for call, result in zip(entry.tool_calls, results, strict=True):
        yield Entry(
            "user", f"[Output of the tool {call.function}, not written by the user]\n{result.content}"
        )


def _call_as_text(call: ToolCall) -> str:
    return f"[Used the tool {call.function} with {msgspec.json.encode(call.arguments).decode()}]"


def _append(history: list[Entry], entry: Entry) -> None:
    last = history[-1].role if history else "system"
    if entry.role == last and last != "tool":
        entry = replace(entry, content=f"{history.pop().content}\n\n{entry.content}".strip())
    elif entry.role == "assistant" and last == "system":
        history.append(Entry("user", _GO_ON))
    elif entry.role == "user" and last == "tool":
        history.append(Entry("assistant", _NO_ANSWER))
    history.append(entry)
