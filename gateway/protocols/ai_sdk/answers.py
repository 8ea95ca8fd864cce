"""Reads a client's approvals and tool results, which it sends as parts of the answer that waits."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Field, ValidationError

from gateway.turns.client_list import Part
from shared.chats import ToolResult
from shared.errors import Invalid
from shared.text import to_json
from shared.turns.calls import Decision

# The client sends approvals only once the step's other calls have an output that is not `preliminary`. So
# while the turn waits, a call to a sub-agent has this one, which the answer replaces.
STILL_WORKING = "The agent is still working."
_WITH_A_RESULT = ("output-available", "output-error", "output-denied")


class _Approval(BaseModel):
    approved: bool | None = Field(None, strict=True)
    reason: str | None = Field(None, max_length=2000)


class UiPart(Part):
    call_id: str | None = Field(None, alias="toolCallId")
    state: Any = None
    provider_executed: Any = Field(None, alias="providerExecuted")
    approval: Any = None
    output: Any = None
    error_text: Any = Field(None, alias="errorText")

    def decision(self) -> Decision | None:
        if self.state == "approval-responded":
            approval = _Approval.model_validate(self.approval)
            return (
                None
                if approval.approved is None
                else Decision(approve=approval.approved, reason=approval.reason)
            )
        return self.result()

    def result(self) -> Decision | None:
        """Returns this tool part's result, if the client has run the tool itself."""
        if self.provider_executed or self.state not in ("output-available", "output-error"):
            return None
        is_error = self.state == "output-error"
        value = self.error_text if is_error else self.output
        return Decision(result=ToolResult(value if isinstance(value, str) else to_json(value), is_error))


@dataclass(frozen=True, slots=True)
class ShownAnswer:
    """An assistant message that the client sends back, with its decisions on the last step's tool calls."""

    turn_id: UUID
    decisions: dict[str, Decision]
    calls: set[str]
    # The calls that the client shows with a result, and those for which it has asked its user.
    finished: set[str]
    asked: set[str]


class _Metadata(BaseModel):
    turn_id: UUID


def last_calls(parts: list[UiPart]) -> dict[str, UiPart]:
    """Returns the tool parts of an answer's last step, by call id."""
    steps = (place for place in reversed(range(len(parts))) if parts[place].type == "step-start")
    return {part.call_id: part for part in parts[next(steps, 0) :] if part.call_id}


def shown_answer(parts: list[UiPart], metadata: Any) -> ShownAnswer | None:
    """Parses an assistant message that the client sent back, or returns None if it decides no call."""
    calls = last_calls(parts)
    try:
        if not (decisions := {id_: decision for id_, part in calls.items() if (decision := part.decision())}):
            return None
        turn_id = _Metadata.model_validate(metadata).turn_id
    except ValidationError:
        message = "Send the answer back with its `metadata`, and each `approval` as {approved, reason?}."
        raise Invalid("invalid_request", message) from None
    return ShownAnswer(
        turn_id,
        decisions,
        calls=set(calls),
        finished={
            id_
            for id_, part in calls.items()
            if part.state in _WITH_A_RESULT and part.output != STILL_WORKING
        },
        asked={id_ for id_, part in calls.items() if part.approval},
    )
