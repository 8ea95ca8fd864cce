"""The `RunAgentInput` that an AG-UI client posts to start a run."""

from collections.abc import Collection
from itertools import dropwhile, takewhile
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gateway.auth.authenticator import User
from gateway.chats.instructions import checked_instructions
from gateway.protocols.ag_ui.client_calls import with_client_calls
from gateway.protocols.ag_ui.messages import RunMessage
from gateway.state import Gateway
from gateway.streaming.segments import Segment
from gateway.turns.client_list import (
    ClientId,
    Items,
    ListOptions,
    chat_key,
    conversation,
    split_off_question,
)
from gateway.turns.placement.by_client_ids import ListSend
from shared.accepting import TurnRequest
from shared.accepting.request import check_context
from shared.chats import Context
from shared.errors import Invalid
from shared.text import to_json
from shared.turns.calls import Decision

# The options of a turn that `forwardedProps` may hold. Front ends put much else there.
_FORWARDED = (
    "agent",
    "switch_agent",
    "model",
    "params",
    "timezone",
    "metadata",
    "output_schema",
    "credentials",
    "on_disconnect",
    "whole_list",
    "toolChoice",
)
# CopilotKit gets its suggestions as the arguments of a forced call to this tool, and never sends a result.
_SUGGESTIONS_TOOL = "copilotkitSuggest"


class RunOptions(ListOptions):
    tool_choice: Any = Field(None, alias="toolChoice")
    """`none`, `required`, or `{type: "function", function: {name}}` for one of the run's `tools`."""

    @property
    def chosen_tool(self) -> str | None:
        function = self.tool_choice.get("function") if isinstance(self.tool_choice, dict) else None
        return str(function["name"]) if isinstance(function, dict) and "name" in function else None

    def request_with_choice(self) -> TurnRequest:
        """Builds the `TurnRequest` and applies `toolChoice`. With a choice, only client tools are offered."""
        request, chosen = self.turn_request(), self.chosen_tool
        # Unlike other clients that keep a list, this one can take text back, with a snapshot.
        request.append_only = False
        if self.tool_choice == "none":
            request.tools, request.max_own_calls = [], 0
        elif chosen is not None or self.tool_choice == "required":
            request.tools = [tool for tool in request.tools if chosen in (None, tool.name)]
            if not request.tools:
                raise Invalid(
                    "invalid_request", "`toolChoice` must name a tool that is among the run's `tools`."
                )
            request.max_own_calls, request.must_call_tool, request.required_tool = 0, True, chosen or ""
        return request


class ContextItem(BaseModel):
    description: str = ""
    value: Any


class Approval(BaseModel):
    approved: bool = Field(strict=True)
    reason: str | None = Field(None, max_length=2000)


class ResumeEntry(BaseModel):
    interrupt_id: str = Field(alias="interruptId")
    status: Literal["resolved", "cancelled"]
    payload: Any = None

    def decision(self) -> Decision:
        if self.status == "cancelled":
            return Decision(approve=False)
        try:
            approval = Approval.model_validate(self.payload)
        except ValidationError:
            raise Invalid(
                "invalid_request", "An interrupt's `payload` must be {approved, reason?}."
            ) from None
        return Decision(approve=approval.approved, reason=None if approval.approved else approval.reason)


class RunInput(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    thread_id: ClientId = Field(alias="threadId")
    """Any name for the chat."""
    run_id: ClientId = Field(alias="runId")
    messages: Items[RunMessage]
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True, max_length=100)] | None = None
    context: Items[ContextItem] | None = None
    resume: Items[ResumeEntry] | None = None
    forwarded: RunOptions = Field(default_factory=RunOptions, alias="forwardedProps")
    """May hold options of a turn, such as `agent` and `model`."""

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        props, tools = body.get("forwardedProps"), body.get("tools")
        options = (
            {name: props[name] for name in _FORWARDED if name in props} if isinstance(props, dict) else {}
        )
        if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools):
            known = ("name", "description", "parameters")
            options["tools"] = [{name: tool[name] for name in known if tool.get(name)} for tool in tools]
        return body | {"forwardedProps": options | {"can_resume": True}}

    @property
    def chat_key(self) -> str:
        return chat_key(self.thread_id)

    @property
    def asks_for_suggestions(self) -> bool:
        return self.forwarded.chosen_tool == _SUGGESTIONS_TOOL

    def turn_request(self, gateway: Gateway, user: User) -> TurnRequest:
        request = self.forwarded.request_with_choice()
        said = [each.text() for each in self.messages if each.role in ("system", "developer")]
        request.instructions = checked_instructions(gateway, user, said)
        if self.asks_for_suggestions:
            request.store, request.on_disconnect = False, "abort"
        return request

    def checked_context(self, gateway: Gateway) -> str:
        context = "\n\n".join(map(_worded, self.context or ()))
        check_context(context, gateway.settings)
        return context

    def results(self) -> dict[str, Decision]:
        """Returns the tool results in the last answer of the client's list, even if a question follows it."""
        from_the_answer = dropwhile(
            lambda each: each.role not in ("assistant", "tool"), reversed(self.messages)
        )
        answer = takewhile(lambda each: each.role != "user", from_the_answer)
        return {
            each.call_id: Decision(result=each.result())
            for each in answer
            if each.role == "tool" and each.call_id
        }

    def last_role(self, *roles: str) -> str | None:
        """Returns the role of the list's last message that has one of these."""
        return next((each.role for each in reversed(self.messages) if each.role in roles), None)

    @property
    def may_settle_calls(self) -> bool:
        return bool(self.resume) or self.last_role("assistant", "tool") == "tool"

    def goes_on(self, open_calls: Collection[str]) -> bool:
        """Tells whether this run resumes the waiting turn, rather than starts a new one.

        A new question, or a call that the client has made itself, wins over cancelled interrupts.
        """
        last = self.last_role("user", "assistant", "tool")
        if last == "user" or (
            last == "tool" and with_client_calls(self.messages, open_calls).ends_with_calls
        ):
            return any(entry.status == "resolved" for entry in self.resume or ())
        return last == "tool" or bool(self.resume)

    def decisions(self, waiting: Segment) -> dict[str, Decision]:
        open_ids = {call.id for call in waiting.turn.calls if call.needs == "result"}
        decisions = {call_id: result for call_id, result in self.results().items() if call_id in open_ids}
        return decisions | {entry.interrupt_id: entry.decision() for entry in self.resume or ()}

    async def send(self, gateway: Gateway, user: User, open_calls: Collection[str]) -> ListSend:
        shown = with_client_calls(self.messages, open_calls)
        await self.forwarded.attach_files(gateway, user, shown.messages)
        earlier, sent = split_off_question(shown.messages)
        question = sent.message()
        if context := self.checked_context(gateway):
            question.parts.insert(0, Context(context))
        return ListSend(
            gateway=gateway,
            user=user,
            # The chat of a turn that is not stored is erased, so it must be a new one.
            chat_key=str(uuid4()) if self.asks_for_suggestions else self.chat_key,
            question=question,
            earlier=conversation(earlier),
            whole_list=self.forwarded.whole_list,
            # Every run asks for an answer, so a question that the chat has already gets a new one.
            is_redo=True,
            redone=question.client_id,
            rounds=shown.rounds(gateway.settings),
        )


def _worded(item: ContextItem) -> str:
    return f"{item.description}: {item.value if isinstance(item.value, str) else to_json(item.value)}"
