"""The `RunAgentInput` that an AG-UI client posts to start a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gateway.auth.authenticator import User
from gateway.chats.instructions import checked_instructions
from gateway.protocols.client_list import (
    Items,
    ListOptions,
    Name,
    Part,
    SentMessage,
    chat_key,
    conversation,
    split_off_question,
)
from gateway.state import Gateway
from gateway.turns.deciding import check_context
from gateway.turns.named_targets import NamedSend
from gateway.turns.stretches import Stretch
from gateway.turns.targets import Target
from shared.errors import Invalid
from shared.messages import Context
from shared.text import to_json
from shared.turns.calls import Decision
from shared.turns.spec import TurnSpec

# The options of a turn that `forwardedProps` may hold. Front ends put much else there.
_FORWARDED = (
    "agent",
    "model",
    "params",
    "timezone",
    "metadata",
    "output_schema",
    "credentials",
    "on_disconnect",
    "whole_list",
)


class PartSource(BaseModel):
    type: Literal["data", "url", "file"]
    value: str
    media_type: str = Field("", alias="mimeType")


class ContentPart(BaseModel):
    type: Literal["text", "image", "document"]
    text: str | None = None
    source: PartSource | None = None
    metadata: Any = None

    def part(self) -> Part:
        source, name = self.source, self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        url = source and (
            f"data:{source.media_type};base64,{source.value}" if source.type == "data" else source.value
        )
        return Part.model_validate({"type": self.type, "text": self.text, "url": url, "filename": name})


class RunMessage(SentMessage):
    # A snapshot gives the client's messages back to it, with every field that they came with.
    model_config = ConfigDict(extra="allow")

    content: Any = None
    call_id: str | None = Field(None, alias="toolCallId")
    error: str | None = None
    _pieces: Sequence[Part] = ()

    @model_validator(mode="after")
    def _read_content(self) -> "RunMessage":
        if isinstance(self.content, list):
            self._pieces = [ContentPart.model_validate(each).part() for each in self.content]
        elif isinstance(self.content, str):
            self._pieces = [Part.model_validate({"type": "text", "text": self.content})]
        return self

    def pieces(self) -> list[Part]:
        return [*self._pieces]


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

    thread_id: Name = Field(alias="threadId")
    """Any name for the chat."""
    run_id: Name = Field(alias="runId")
    messages: Items[RunMessage]
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True, max_length=100)] | None = None
    context: Items[ContextItem] | None = None
    resume: Items[ResumeEntry] | None = None
    forwarded: ListOptions = Field(default_factory=ListOptions, alias="forwardedProps")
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

    def spec(self, gateway: Gateway, user: User) -> TurnSpec:
        # Unlike other clients that keep a list, this one can take text back, with a snapshot.
        spec = replace(self.forwarded.spec(), append_only=False)
        said = [each.text() for each in self.messages if each.role in ("system", "developer")]
        spec.instructions = checked_instructions(gateway, user, said)
        return spec

    def results(self) -> dict[str, Decision]:
        """Gives the results that the client's list has after its last question."""
        results = {}
        for message in reversed(self.messages):
            if message.role == "user":
                break
            if message.role == "tool" and message.call_id:
                results[message.call_id] = Decision(
                    result=message.error or message.text(), is_error=bool(message.error)
                )
        return results

    @property
    def goes_on(self) -> bool:
        """Whether the run settles calls, rather than asks. A new question wins over cancelled interrupts."""
        roles = (each.role for each in reversed(self.messages) if each.role in ("user", "assistant", "tool"))
        last = next(roles, None)
        if last == "user":
            return any(entry.status == "resolved" for entry in self.resume or ())
        return last == "tool" or bool(self.resume)

    def decisions(self, waiting: Stretch) -> dict[str, Decision]:
        open_ids = {call.id for call in waiting.turn.calls if call.needs == "result"}
        decisions = {call_id: result for call_id, result in self.results().items() if call_id in open_ids}
        return decisions | {entry.interrupt_id: entry.decision() for entry in self.resume or ()}

    async def target(self, gateway: Gateway, user: User) -> Target:
        await self.forwarded.attach_files(gateway, user, self.messages)
        earlier, sent = split_off_question(self.messages)
        question = sent.message()
        if context := "\n\n".join(map(_worded, self.context or ())):
            check_context(context, gateway.settings)
            question.parts.insert(0, Context(context))
        return NamedSend(
            chat_key=self.chat_key,
            question=question,
            limits=gateway.settings,
            earlier=conversation(earlier),
            whole_list=self.forwarded.whole_list,
            # Every run asks for an answer, so a question that the chat has already gets a new one.
            is_redo=True,
            redone=question.client_id,
        )


def _worded(item: ContextItem) -> str:
    return f"{item.description}: {item.value if isinstance(item.value, str) else to_json(item.value)}"
