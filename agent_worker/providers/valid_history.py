"""Turns any history into one that the strictest provider accepts.

That is one system message, then user and assistant in turn, none of them empty, each call followed by its
result, and last something to answer. The messages that are given are never changed.
"""

from collections.abc import Iterator
from dataclasses import replace

from shared.messages import CallResult, Message, Text
from shared.text import to_json

_NO_RESULT = "The call was interrupted. Its outcome is unknown."
_NO_OUTPUT = "(no output)"
_NO_ANSWER = "(The answer was stopped here.)"
_GO_ON = "Continue."


def valid_history(messages: list[Message], *, with_tools: bool) -> list[Message]:
    system = "\n\n".join(each.text for each in messages if each.role == "system" and each.text.strip())
    history = [Message.of("system", system)] if system else []
    for message, results in _with_results(messages):
        as_given = [message, *(Message("tool", [result]) for result in results)]
        for each in as_given if with_tools or not results else _as_text(message, results):
            _append(history, each)
    if not history or history[-1].role not in ("user", "tool"):
        history.append(Message.of("user", _GO_ON))
    return history


def _with_results(messages: list[Message]) -> list[tuple[Message, list[CallResult]]]:
    """Gives each message that says something, with a result for each of its calls, in their order."""
    spoken = []
    awaited: dict[str, CallResult] = {}
    for message in messages:
        if given := message.result:
            if result := awaited.pop(given.call_id, None):
                result.content = given.content if given.content.strip() else _NO_OUTPUT
                result.is_error = given.is_error
        elif message.role != "system" and (message.calls or message.text.strip()):
            results = [CallResult(call.id, _NO_RESULT, is_error=True) for call in message.calls]
            awaited.update((result.call_id, result) for result in results)
            spoken.append((message, results))
    return spoken


def _as_text(message: Message, results: list[CallResult]) -> Iterator[Message]:
    """Words calls and their results for a request that offers no tools."""
    used = [f"[Used the tool {call.function} with {to_json(call.arguments)}]" for call in message.calls]
    yield Message.of("assistant", "\n".join([message.text, *used]).strip())
    for call, result in zip(message.calls, results, strict=True):
        yield Message.of(
            "user", f"[Output of the tool {call.function}, not written by the user]\n{result.content}"
        )


def _append(history: list[Message], message: Message) -> None:
    last = history[-1].role if history else "system"
    if message.role == last and last != "tool":
        earlier = history.pop()
        joined = Text(f"{earlier.text}\n\n{message.text}".strip())
        others = [part for part in message.parts if not isinstance(part, Text)]
        message = replace(message, parts=[joined, *earlier.attachments, *others])
    elif message.role == "assistant" and last == "system":
        history.append(Message.of("user", _GO_ON))
    elif message.role == "user" and last == "tool":
        history.append(Message.of("assistant", _NO_ANSWER))
    history.append(message)
