"""One call to a model, and what it has produced so far."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from agent_worker.agent.history import count_tokens
from agent_worker.agent.steps import CallEnded, CallStarting, Step
from agent_worker.model.failures import StaleConnection
from agent_worker.model.protocol import Model, ModelError, Reply, Request
from shared.db.rows import to_json
from shared.events import AnswerDelta, Delta
from shared.ledger import Purpose
from shared.messages import Usage
from shared.text import estimate_tokens


@dataclass(slots=True)
class ModelCall:
    purpose: Purpose
    round: int
    request: Request
    # The line ends that part this call's text from that of earlier rounds, or None if they had none.
    lead: str | None = None
    reply: Reply = field(default_factory=Reply)
    started_at: float = field(default_factory=time.monotonic)
    first_token_at: float | None = None
    _answer: list[str] = field(default_factory=list)
    _thought: list[str] = field(default_factory=list)
    # White space is held back until some text follows it.
    _blank: list[str] = field(default_factory=list)

    async def run(self, model: Model) -> AsyncGenerator[Step, None]:
        """Sends the request, and again if it met a stale connection. Each sending starts and ends a call."""
        for repeats_left in (2, 1, 0):
            try:
                async with aclosing(self._send(model)) as steps:
                    async for step in steps:
                        yield step
                return
            except StaleConnection:
                if not repeats_left:
                    raise

    async def _send(self, model: Model) -> AsyncGenerator[Step, None]:
        """Raises `ModelError`, after it has yielded the call's end."""
        yield CallStarting(self)
        self.started_at = time.monotonic()
        try:
            async with aclosing(model.stream(self.request, self.reply)) as deltas:
                async for delta in deltas:
                    if self.first_token_at is None:
                        self.first_token_at = time.monotonic()
                    if (kept := self._keep(delta)) and self.purpose == "answer":
                        yield kept
            if not self._answer and not (self.reply.tool_calls and self.purpose == "answer"):
                raise ModelError("model_empty_reply", "The model gave no answer. Try again.", retryable=True)
        except ModelError as error:
            yield CallEnded(self, error)
            raise
        yield CallEnded(self, None)

    def _keep(self, delta: Delta) -> Delta | None:
        """Add a delta to what the call has produced. Gives what to pass on for it, if anything."""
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
        return "".join(self._answer)

    @property
    def thought(self) -> str:
        return "".join(self._thought)

    @property
    def ends_the_turn(self) -> bool:
        """Of a call that has ended well."""
        return self.purpose == "answer" and not (self.reply.tool_calls and self.request.may_call_tools)

    def estimate_prompt(self) -> int:
        offered = [(tool.name, tool.description, tool.parameters) for tool in self.request.tools]
        return count_tokens(self.request.messages) + estimate_tokens(to_json(offered) if offered else "")

    def usage(self) -> Usage:
        if self.reply.usage:
            return self.reply.usage
        if not self.reply.billable:
            return Usage()
        calls = to_json(self.reply.tool_calls) if self.reply.tool_calls else ""
        prompt, completion = self.estimate_prompt(), estimate_tokens(self.thought + self.answer + calls)
        return Usage(prompt, completion, prompt + completion, estimated=True)
