"""Holds what a user adds while a response is being made, until the response that follows it begins."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal
from uuid import uuid4

from pydantic import ValidationError, field_validator

from gateway.bodies import JsonObject
from gateway.protocols.openai.responses.request import Input, Item, MessageItem
from gateway.streaming.append_only import Chunk

_MOST_STEERS = 4


class _SteerEvent(JsonObject):
    type: Literal["response.steer"]
    previous_response_id: str
    input: Input

    @field_validator("input")
    @classmethod
    def _only_questions(cls, items: list[Item]) -> list[Item]:
        if not items or not all(isinstance(each, MessageItem) and each.role == "user" for each in items):
            raise ValueError("must be the user's messages")
        return items


@dataclass(slots=True)
class _Steer:
    # Its id and the response that it is for, as the events name them.
    names: Chunk
    sent_input: Any
    size: int
    items: list[Item] = field(default_factory=list)
    is_told_to_wait: bool = False


class Steering:
    """Each method that changes what is held gives the events that tell the client."""

    def __init__(self) -> None:
        self._held: list[_Steer] = []
        self._numbers = count()

    @property
    def items(self) -> list[Item]:
        return [item for steer in self._held for item in steer.items]

    @property
    def size(self) -> int:
        return sum(steer.size for steer in self._held)

    def add(self, message: Chunk, size: int, newest_id: str | None, *, has_room: bool) -> Chunk:
        steer = _Steer(
            {"previous_response_id": message.get("previous_response_id")}, message.get("input"), size
        )
        try:
            steer.items = [*_SteerEvent.model_validate(message).input]
        except ValidationError:
            why = "Send `previous_response_id`, the user's messages as `input`, and nothing else."
            return self._failed(steer, "invalid_input", why)
        if message["previous_response_id"] != newest_id:
            why = "Only this connection's newest response can be steered."
            return self._failed(steer, "response_not_found", why)
        if len(self._held) == _MOST_STEERS or not has_room:
            why = "Too much is waiting on this connection. Send this one when the next response has begun."
            return self._failed(steer, "too_many_pending_steers", why)
        steer.names["id"] = f"steer_{uuid4().hex}"
        self._held.append(steer)
        return self._event("accepted", steer.names)

    def wait_for(self, calls: list[Chunk]) -> Iterator[Chunk]:
        """Says that the steers wait for the outputs of these calls."""
        required = [
            {"type": f"{c['type']}_output", "call_id": c["call_id"], "name": c["name"]} for c in calls
        ]
        for steer in self._held:
            if not steer.is_told_to_wait:
                steer.is_told_to_wait = True
                reason = "waiting_for_required_input"
                yield self._event("pending", steer.names, reason=reason, required_input=required)

    def forget(self) -> None:
        """Lets go of the steers, now that a response has taken them."""
        self._held = []

    def hand_back(self, why: str) -> list[Chunk]:
        steers, self._held = self._held, []
        return [self._failed(steer, "successor_creation_failed", why) for steer in steers]

    def _failed(self, steer: _Steer, code: str, message: str) -> Chunk:
        error = {"type": "invalid_request_error", "code": code, "message": message}
        return self._event("failed", steer.names | {"input": steer.sent_input}, error=error)

    def _event(self, kind: str, steer: Chunk, **more: object) -> Chunk:
        number = next(self._numbers)
        return {"type": f"response.steer.{kind}", "sequence_number": number, "steer": steer, **more}
