"""Helpers for building a model request that all APIs share."""

import hashlib
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shared.chats import Attachment, Message, Text, ToolCall
from shared.model_requests.request import Request, ToolDefinition
from shared.model_requests.valid_history import valid_history
from shared.settings.models import ModelSettings, Provider

# What providers refuse in the name of a tool.
NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
# The ids of tool calls that providers accept.
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MAX_IMAGES: dict[Provider | None, int] = {"groq": 5, "mistral": 8}
# How much of a prefill's end the model is asked to repeat.
_OVERLAP_CHARACTERS = 40


def params_for(model: ModelSettings, request: Request) -> dict[str, Any]:
    """Returns the turn's parameters that the model takes, with `max_tokens` within the model's ceiling."""
    params = {
        name: value
        for name, value in request.params.items()
        if value is not None and name not in model.ignored_params and name not in request.refused
    }
    if ceilings := [each for each in (params.pop("max_tokens", None), model.max_output_tokens) if each]:
        params["max_tokens"] = min(ceilings)
    return params


def history_for(
    model: ModelSettings,
    request: Request,
    *,
    with_tools: bool,
    is_forced: bool,
    can_prefill: bool = False,
    images_in_results: bool = True,
) -> list[Message]:
    """Returns the messages to send, with instructions added for what the API has no parameter for.

    They end with an assistant message only if the request has a prefill and the API `can_prefill`.
    """
    messages = _within_image_limit(request.messages, model.max_images or _MAX_IMAGES.get(model.provider))
    if with_tools and must_call(request) and not is_forced:
        which = f"the tool {request.required_tool}" if request.required_tool else "one of the tools"
        messages = [*messages, Message.of("system", f"You must call {which} now. Do not answer in text.")]
    history = valid_history(messages, with_tools=with_tools, images_in_results=images_in_results)
    if request.prefill.strip():
        history.append(Message.of("assistant", request.prefill))
        if not can_prefill:
            history.append(Message.of("user", _instruction_to_continue(request.prefill)))
    return history


def _instruction_to_continue(prefill: str) -> str:
    # A new message never begins with a space, so only an overlap shows exactly how the two texts join.
    text = prefill.strip()
    ending = text[-_OVERLAP_CHARACTERS:]
    if ending != text:
        ending = ending.split(maxsplit=1)[-1]
    return (
        "Your last message was cut off. Continue it, with no preface or apology, and do not start again. "
        f"Begin with exactly these last words of it, and go on from there:\n\n{ending}"
    )


def _within_image_limit(messages: list[Message], limit: int | None) -> list[Message]:
    """Replaces the oldest images by a note, until no more are left than the provider takes."""
    if limit is None:
        return messages
    excess = sum(len(message.attachments) for message in messages) - limit
    kept = []
    for message in messages:
        if excess > 0 and (images := message.attachments):
            count = min(excess, len(images))
            excess -= count
            note = (
                f"\n\n[You cannot see the first {count} of the {len(images)} images in this message: "
                f"only the newest {limit} in the conversation are shown.]"
            )
            others = [part for part in message.parts if not isinstance(part, Attachment)]
            message = replace(message, parts=[*others, Text(note), *images[count:]])
        kept.append(message)
    return kept


def must_call(request: Request) -> bool:
    return request.must_call_tool and request.may_call_tools


def may_force(request: Request) -> bool:
    """Tells whether the request asks for a tool call, and the provider has not refused to force one."""
    return must_call(request) and "tool_choice" not in request.refused


def tools_for(request: Request, *, is_forced: bool) -> Sequence[ToolDefinition]:
    """Returns the tools to offer. A required tool that cannot be forced is offered alone."""
    if must_call(request) and not is_forced:
        return [tool for tool in request.tools if tool.name == request.required_tool] or request.tools
    return request.tools


def may_prefill(request: Request) -> bool:
    """Tells whether the request allows a prefill. A grammar would begin anew in the middle of the reply."""
    return not (must_call(request) or request.output_schema or "prefill" in request.refused)


def origin_of(model: ModelSettings) -> str:
    """Returns a hash of the model's URL and id, which marks provider state as made by this model."""
    return _digest(f"{model.base_url} {model.id}")


def provider_states_for(model: ModelSettings, history: list[Message]) -> list[dict[str, Any]]:
    """Returns each message's provider state if this model made it, and else an empty one.

    States before the last one marked `afresh` are left out, since the provider has refused them.
    """
    origin = origin_of(model)
    states = [
        each.provider_state if each.provider_state and each.provider_state.get("origin") == origin else {}
        for each in history
    ]
    start = max((place for place, state in enumerate(states) if state.get("afresh")), default=0)
    return [state if place >= start else {} for place, state in enumerate(states)]


def still_says(message: Message, text: str, calls: int) -> bool:
    """Tells whether a message still has this text and number of tool calls, as when its model sent it."""
    return message.text.strip() == text.strip() and len(message.calls) == calls


def wire_name(call: ToolCall) -> str:
    # A name that a model made up would be refused in every later request.
    return NOT_IN_A_NAME.sub("_", call.function[:64]) or "_"


class WireIds:
    """Assigns each tool call in a request, and its result, a unique id that the provider accepts."""

    def __init__(self, *, nine_characters: bool = False) -> None:
        self._nine_characters = nine_characters
        self._used: set[str] = set()
        self._awaited: deque[str] = deque()

    def for_call(self, call: ToolCall) -> str:
        call_id = call.id
        fits = (
            len(call_id) == 9 and call_id.isalnum()
            if self._nine_characters
            else PORTABLE_ID.fullmatch(call_id)
        )
        # Derived, not drawn, so that the same history gives the same bytes and the provider's cache hits.
        if call_id in self._used or not fits:
            call_id = _digest(f"{len(self._used)} {call_id}")
        self._used.add(call_id)
        self._awaited.append(call_id)
        return call_id

    def for_next_result(self) -> str:
        return self._awaited.popleft()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:9]
