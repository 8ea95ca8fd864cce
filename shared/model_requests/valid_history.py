"""Turns any history into one that the strictest provider accepts.

That is one system message, then user and assistant in turn, none of them empty, each call followed by its
result, and last something to answer. The messages that are given are never changed.
"""

from collections.abc import Iterator
from dataclasses import replace

from shared.chats import Attachment, Message, Part, Text, ToolResult
from shared.model_requests.request import wire_arguments

_NO_RESULT = "The call was interrupted. Its outcome is unknown."
_NO_OUTPUT = "(no output)"
_NO_ANSWER = "(The answer was stopped here.)"
_GO_ON = "Continue."
_AWAITING_IMAGES = "(Waiting for the tools' images.)"


def valid_history(
    messages: list[Message], *, with_tools: bool, images_in_results: bool = True
) -> list[Message]:
    """Returns a valid history. Without `images_in_results`, tools' images go into a user message."""
    system = "\n\n".join(each.text for each in messages if each.role == "system" and each.text.strip())
    history = [Message.of("system", system)] if system else []
    for message, results in _with_results(messages):
        if results and not with_tools:
            written = list(_as_text(message, results))
        elif images_in_results or not any(result.attachments for result in results):
            written = [message, *results]
        else:
            written = [message, *_with_images_apart(message, results)]
        for each in written:
            _append(history, each)
    if not history or history[-1].role not in ("user", "tool"):
        history.append(Message.of("user", _GO_ON))
    return history


def _with_results(messages: list[Message]) -> list[tuple[Message, list[Message]]]:
    """Pairs each non-empty message with one result for each tool call, making up missing ones."""
    spoken = []
    awaited: dict[str, Message] = {}
    for message in messages:
        if given := message.result:
            if result := awaited.pop(given.call_id, None):
                notes = [part.text.strip() for part in message.parts if isinstance(part, Text)]
                content = "\n\n".join(filter(str.strip, [given.content, *notes])) or _NO_OUTPUT
                result.parts = [
                    ToolResult(content, given.is_error, call_id=given.call_id),
                    *message.attachments,
                ]
        elif message.role != "system" and ((calls := message.calls) or message.text.strip()):
            results = []
            for call in calls:
                # No request carries a message's id, and a new one would cost a system call.
                unknown = Message(
                    "tool", [ToolResult(_NO_RESULT, is_error=True, call_id=call.id)], id=message.id
                )
                results.append(unknown)
                awaited[call.id] = unknown
            spoken.append((message, results))
    return spoken


def _as_text(message: Message, results: list[Message]) -> Iterator[Message]:
    """Rewrites tool calls and their results as plain text, for a request that offers no tools."""
    used = [f"[Used the tool {call.function} with {wire_arguments(call)}]" for call in message.calls]
    yield Message.of("assistant", "\n".join([message.text, *used]).strip())
    for call, result in zip(message.calls, results, strict=True):
        text = f"[Output of the tool {call.function}, not written by the user]\n{result.text}"
        yield Message("user", [Text(text), *result.attachments])


def _with_images_apart(message: Message, results: list[Message]) -> Iterator[Message]:
    images: list[Part] = []
    sources = []
    for call, result in zip(message.calls, results, strict=True):
        yield Message("tool", [part for part in result.parts if not isinstance(part, Attachment)])
        if shown := result.attachments:
            images += shown
            sources.append(f"{len(shown)} from {call.function}")
    if images:
        # Mistral, and templates that want the roles in turn, refuse a user message right after a result.
        yield Message.of("assistant", _AWAITING_IMAGES)
        label = f"[These images are the tools' output, not the user's: {', then '.join(sources)}.]"
        yield Message("user", [Text(label), *images])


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
