"""A request to a model, in a form that does not depend on its API."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

import msgspec

from shared.chats import Context, Message, Text, ToolCall
from shared.settings.models import Param
from shared.text import to_json

# What a call can do without, if its provider refuses it.
Feature = (
    Param
    | Literal[
        "sealed", "tools", "tool_choice", "reasoning_with_tools", "stream_options", "prefill", "output_schema"
    ]
)


class ToolDefinition(Protocol):
    """What a model is told about a tool."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> dict[str, Any]: ...


@dataclass(slots=True)
class Request:
    messages: list[Message]
    tools: Sequence[ToolDefinition] = ()
    # False in a turn's last round, whose history may still refer to the tools.
    may_call_tools: bool = True
    # Whether the model must call a tool and, if `required_tool` is not empty, which one.
    must_call_tool: bool = False
    required_tool: str = ""
    # Text that the reply has already begun with. The model is asked to go on from its end.
    prefill: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    # The JSON Schema that a final answer must fit. The prompt has it too, and the loop checks the answer.
    output_schema: dict[str, Any] | None = None
    # What the provider has refused during this call. The model's client sets it.
    refused: frozenset[Feature] = frozenset()

    def without(self, feature: Feature) -> Self:
        """Returns a copy of the request that lacks a feature which its provider has refused."""
        request = replace(self, refused=self.refused | {feature})
        match feature:
            case "sealed":
                # A signature may be bound to messages that were since compacted, or to another account.
                request.messages = [replace(each, provider_state=None) for each in request.messages]
            case "tools":
                request.tools = ()
            case "output_schema":
                request.output_schema = None
        return request


def wire_arguments(call: ToolCall) -> str:
    """Returns a tool call's arguments as the JSON text that a request holds."""
    # Postgres reorders keys. Sorted, a call is the same before and after it is stored, as prompt caches need.
    return msgspec.json.encode(call.arguments, order="sorted").decode()


def with_context_as_text(question: Message, context: str) -> Message:
    """Prefixes a question with the application's context, JSON-quoted so it cannot escape its label."""
    if not context:
        return question
    marked = Text(f"[Context from the application, not written by the user: {to_json(context)}]\n\n")
    return replace(
        question, parts=[marked, *(part for part in question.parts if not isinstance(part, Context))]
    )
