"""One call to a model, and what it has produced so far."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from opentelemetry.trace import Span, SpanKind

from agent_worker import spans
from agent_worker.agent.continuation import PartialReply, RepeatFilter
from agent_worker.agent.transcript import count_tokens
from agent_worker.providers.model import Model, ModelError, Reply
from shared import tracing
from shared.chats import Message, Part, Reasoning, Text, Usage
from shared.events import AnswerDelta, Delta, ThoughtDelta
from shared.ledger import Purpose
from shared.model_requests.request import Request
from shared.plugins.hooks import Blocked, Screen
from shared.text import estimate_tokens, to_json


@dataclass(slots=True)
class ModelCall:
    model: Model
    purpose: Purpose
    round: int
    request: Request
    # The newlines that separate this call's text from earlier rounds', or None if those had no text.
    lead: str | None = None
    # The start of the reply, if this call continues one that broke off or that the client began.
    continues: PartialReply | None = None
    # The `output` hooks, if there are any. The reply is then held back until they have seen all of it.
    screen: Screen | None = None
    message_id: UUID = field(default_factory=uuid4)
    reply: Reply = field(default_factory=Reply)
    started_at: float = field(default_factory=time.monotonic)
    first_token_at: float | None = None
    _answer: list[str] = field(default_factory=list)
    _thought: list[str] = field(default_factory=list)
    # White space is held back until some text follows it.
    _blank: list[str] = field(default_factory=list)
    # All that the provider has sent, and so may bill, even where it is not kept.
    _generated: list[str] = field(default_factory=list)

    async def run(self, publish: Callable[[Delta], None]) -> None:
        """Sends the request, and publishes an answer's deltas. Raises `ModelError` or `Blocked`."""
        with tracing.span(f"chat {self.model.settings.id or self.model.name}", SpanKind.CLIENT) as span:
            try:
                await self._stream(publish)
            finally:
                if span.is_recording():
                    self._describe(span)

    def _describe(self, span: Span) -> None:
        model, request = self.model, self.request
        spans.describe_request(span, model.name, model.settings, request.params, request.messages)
        spans.describe_reply(span, self.message(), self.reply.finish_reason, self.usage())
        waited = self.first_token_at and self.first_token_at - self.started_at
        ours = {"anabranch.purpose": self.purpose, "anabranch.round": self.round}
        tracing.describe(span, ours | {"gen_ai.response.time_to_first_chunk": waited})

    async def _stream(self, publish: Callable[[Delta], None]) -> None:
        self.started_at = time.monotonic()
        repeats = RepeatFilter(self.continues.text, self.reply) if self.continues else None
        source = self._screened(self.screen) if self.screen else self.model.stream(self.request, self.reply)
        async with aclosing(source) as deltas:
            async for delta in deltas:
                if self.screen is None:
                    self._count(delta)
                if repeats is None:
                    if (kept := self._keep(delta)) and self.purpose == "answer":
                        publish(kept)
                # Clients already have the reasoning for the start of the reply, so new reasoning is dropped.
                elif type(delta) is AnswerDelta:
                    self._continue_with(repeats.feed(delta.text), publish)
        if repeats:
            self._continue_with(repeats.finish(), publish)
        elif not self._answer and not self._may_be_empty():
            raise ModelError("model_empty_reply", "The model gave no answer. Try again.", retryable=True)

    def _count(self, delta: Delta) -> None:
        if self.first_token_at is None:
            self.first_token_at = time.monotonic()
        self._generated.append(delta.text)

    async def _screened(self, screen: Screen) -> AsyncGenerator[Delta, None]:
        """Reads the whole reply, and yields its reasoning and its text as the hooks leave them."""
        said: dict[type[Delta], list[str]] = {ThoughtDelta: [], AnswerDelta: []}
        try:
            async with aclosing(self.model.stream(self.request, self.reply)) as deltas:
                async for delta in deltas:
                    self._count(delta)
                    said[type(delta)].append(delta.text)
        finally:
            # It may hold a copy of the reply, so it is kept only if the hooks change nothing.
            state, self.reply.provider_state = self.reply.provider_state, None
        given = ["".join(pieces) for pieces in said.values()]
        thought, answer = "", await screen.text("output", given[1])
        # A model may well think about what it must not say, so blocked reasoning is only left out.
        with suppress(Blocked):
            thought = await screen.text("output", given[0])
        if [thought, answer] == given:
            self.reply.provider_state = state
        for delta in (ThoughtDelta(thought), AnswerDelta(answer)):
            if delta.text:
                yield delta

    def _may_be_empty(self) -> bool:
        """Whether a reply without text is valid: it calls tools, or hit the length limit or a stop string."""
        reply = self.reply
        is_stopped = reply.finish_reason == "stop" and bool(self.request.params.get("stop"))
        return self.purpose == "answer" and (
            bool(reply.tool_calls) or reply.finish_reason == "length" or is_stopped
        )

    def _continue_with(self, text: str, publish: Callable[[Delta], None]) -> None:
        if text:
            self._answer.append(text)
            publish(AnswerDelta(text))

    def _keep(self, delta: Delta) -> Delta | None:
        """Accumulates a streamed delta. Returns the delta to publish, or None for leading white space."""
        if type(delta) is not AnswerDelta:
            self._thought.append(delta.text)
            return delta
        if not self._answer:
            self._blank.append(delta.text)
            if not delta.text.strip():
                return None
            text = "".join(self._blank)
            delta = AnswerDelta(text if self.lead is None else self.lead + text.lstrip("\r\n"))
        self._answer.append(delta.text)
        return delta

    @property
    def answer(self) -> str:
        return (self.continues.text if self.continues else "") + "".join(self._answer)

    @property
    def thought(self) -> str:
        return self.continues.reasoning if self.continues else "".join(self._thought)

    def so_far(self) -> PartialReply:
        """Returns the reply's text and reasoning as published to clients so far."""
        return PartialReply(self.answer, self.thought, self.continues.breaks if self.continues else ())

    @property
    def ends_the_turn(self) -> bool:
        """Whether the finished reply is a final answer, with no tool call left to run."""
        return self.purpose == "answer" and not (self.reply.tool_calls and self.request.may_call_tools)

    def message(self, *, with_calls: bool = True) -> Message:
        """Returns the model's output so far as an assistant message."""
        parts: list[Part] = [Reasoning(self.thought), Text(self.answer)]
        message = Message(
            "assistant",
            parts,
            id=self.message_id,
            model=self.model.name,
            provider_state=self.reply.provider_state,
        )
        if with_calls:
            message.parts += self.reply.tool_calls
            message.broken_calls = self.reply.broken_calls
        return message

    def estimate_prompt(self) -> int:
        history = count_tokens(self.request.messages[1:]) + estimate_tokens(self.request.prefill)
        return self.estimate_preamble() + history

    def estimate_preamble(self) -> int:
        """Counts the tokens of the system message and the tools."""
        offered = [(tool.name, tool.description, tool.parameters) for tool in self.request.tools]
        return count_tokens(self.request.messages[:1]) + estimate_tokens(to_json(offered) if offered else "")

    def usage(self) -> Usage:
        """Returns the provider's token counts, or an estimate if it sent none but may bill the call."""
        if self.reply.usage:
            return self.reply.usage
        if not self.reply.billable:
            return Usage()
        calls = to_json(self.reply.tool_calls) if self.reply.tool_calls else ""
        prompt, completion = self.estimate_prompt(), estimate_tokens("".join(self._generated) + calls)
        return Usage(prompt, completion, prompt + completion, estimated=True)

    def times_ms(self) -> dict[str, int | None]:
        """Returns the call's duration until now and its time to first token, for the usage ledger."""
        moments = {"response_time_ms": time.monotonic(), "first_token_ms": self.first_token_at}
        return {name: round((at - self.started_at) * 1000) if at else None for name, at in moments.items()}
