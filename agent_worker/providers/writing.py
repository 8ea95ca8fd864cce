"""What goes into a request in the same way, whatever the API."""

import hashlib
from collections import deque
from typing import Any

from agent_worker.providers.model import Request
from agent_worker.providers.reading import PORTABLE_ID
from agent_worker.tools.tool import NOT_IN_A_NAME
from shared.messages import Message, ToolCall
from shared.settings.models import ModelSettings


def params_for(model: ModelSettings, request: Request) -> dict[str, Any]:
    """Gives the turn's parameters that the model takes, with `max_tokens` within the model's ceiling."""
    params = {
        name: value
        for name, value in request.params.items()
        if value is not None and name not in model.ignored_params
    }
    if ceilings := [each for each in (params.pop("max_tokens", None), model.max_output_tokens) if each]:
        params["max_tokens"] = min(ceilings)
    return params


def origin_of(model: ModelSettings) -> str:
    """Marks sealed state. It is not the model's name, which the operator may point somewhere else."""
    return _digest(f"{model.base_url} {model.id}")


def sealed_for(model: ModelSettings, history: list[Message]) -> list[dict[str, Any]]:
    """Gives for each message the sealed state that goes back to this model, or else an empty one.

    A state that is marked `afresh` was made once the provider had refused those before it.
    """
    origin = origin_of(model)
    states = [each.sealed if each.sealed and each.sealed.get("origin") == origin else {} for each in history]
    start = max((place for place, state in enumerate(states) if state.get("afresh")), default=0)
    return [state if place >= start else {} for place, state in enumerate(states)]


def still_says(message: Message, text: str, calls: int) -> bool:
    """Tells whether a message has what its model sent, and was not since edited, cut or joined to another."""
    return message.text.strip() == text.strip() and len(message.calls) == calls


def wire_name(call: ToolCall) -> str:
    # A name that a model made up would be refused in every later request.
    return NOT_IN_A_NAME.sub("_", call.function[:64]) or "_"


class WireIds:
    """Gives the calls of one request ids that are distinct, and that their results then repeat."""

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
