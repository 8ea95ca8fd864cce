"""The tool loop. It reads its next step off the transcript, so a first run and a takeover are one path."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from agent_worker.agent.memory import Memory, Summary
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.prompts import ANSWER_NOW, OUTCOME_UNKNOWN
from agent_worker.providers.failures import StaleConnection
from agent_worker.providers.model import CONTEXT_TOO_LONG, Model, ModelError, Request
from agent_worker.tools.calling import call_tool
from agent_worker.tools.tool import Effect, Tool, ToolContext, ToolResult, Write
from shared.events import Delta, MemoryCompacted
from shared.messages import Message, ToolCall
from shared.messages.parts import open_calls
from shared.settings.limits import Limits

_LONGEST_PAUSE_SECONDS = 60
_STALE_CONNECTIONS = 2
_TOOLS_AT_ONCE = 16
_CANCEL_SECONDS = 1


@dataclass(slots=True)
class FinishedCall:
    call: ToolCall
    outcome: ToolResult | Write
    duration_ms: int
    is_on_offer: bool


class Recorder(Protocol):
    """Stores and announces what the loop does. The loop goes on only once a step is stored."""

    def publish(self, event: Delta | MemoryCompacted) -> None: ...

    async def start_call(self, call: ModelCall) -> None: ...

    async def end_call(self, call: ModelCall, error: ModelError | None) -> None: ...

    def discard_call(self) -> None:
        """Takes back the deltas of the last model call, which is about to be made again."""

    async def save_summary(self, summary: Summary) -> None: ...

    async def save_request(self, message: Message, round_: int) -> None: ...

    async def save_result(self, finished: FinishedCall) -> Message:
        """Applies a `Write` together with its result, and gives the message as it was stored."""


@dataclass(kw_only=True)
class Agent:
    model: Model
    params: dict[str, Any]
    memory: Memory
    tools: dict[str, Tool]
    # Makes a `ToolContext` of what only the loop knows, and of whom the turn is for.
    make_context: Callable[..., ToolContext]
    recorder: Recorder
    limits: Limits

    async def run(self) -> None:
        """Returns once the model has answered without asking for a tool. Raises `ModelError`."""
        current = self.memory.transcript.current
        await self._close_unsafe_calls(open_calls(current))
        while True:
            if calls := open_calls(current):
                await self._run_tools(calls)
                continue
            call = await self._ask()
            if call.ends_the_turn:
                return
            request = call.message()
            request.results_shown = self.memory.results_shown()
            await self.recorder.save_request(request, call.round)
            self.memory.add(request)

    async def _close_unsafe_calls(self, calls: list[ToolCall]) -> None:
        """Tells the model of the outside calls that an earlier attempt may have made. None is repeated."""
        for call in calls:
            # A tool that is no longer on offer may have been of any kind.
            if call.function not in self.tools or self._effect(call) is Effect.OUTSIDE:
                unknown = FinishedCall(
                    call, ToolResult(OUTCOME_UNKNOWN, is_error=True), 0, call.function in self.tools
                )
                self.memory.add(await self.recorder.save_result(unknown))

    async def _ask(self) -> ModelCall:
        """Makes the next round's model call, and repeats it after a failure that may pass."""
        round_ = len(self.memory.transcript.rounds()) + 1
        retries, tightened = 0, False
        while True:
            if compacted := await self.memory.compact(round_, self._call_model):
                # A summary that a provider forced waits for a call to work: the refusal may have had
                # another cause, and once it is stored this model is not given its messages again.
                if not tightened:
                    await self._save_summary()
                self.recorder.publish(compacted)
            call = ModelCall(
                self.model, "answer", round_, self._request(round_), lead=self._paragraph_break()
            )
            try:
                await self._call_model(call)
            except ModelError as error:
                if error.code == CONTEXT_TOO_LONG and not tightened:
                    self.memory.tighten()
                    tightened, pause = True, 0.0
                else:
                    pause = self._pause_before_retry(error, retries)
                    retries += 1
            else:
                await self._save_summary()
                return call
            self.recorder.discard_call()
            await asyncio.sleep(pause)

    async def _call_model(self, call: ModelCall) -> None:
        """Sends the request, and again if it met a stale connection. Each sending has its ledger row."""
        for repeats_left in reversed(range(_STALE_CONNECTIONS + 1)):
            await self.recorder.start_call(call)
            try:
                await call.run(self.recorder.publish)
            except ModelError as error:
                await self.recorder.end_call(call, error)
                if not (isinstance(error, StaleConnection) and repeats_left):
                    raise
            else:
                await self.recorder.end_call(call, None)
                return

    async def _save_summary(self) -> None:
        if summary := self.memory.take_new_summary():
            await self.recorder.save_summary(summary)

    def _request(self, round_: int) -> Request:
        last = round_ >= self.limits.max_rounds
        system = Message.of("system", self.memory.system + (f"\n\n{ANSWER_NOW}" if last else ""))
        messages = [system, *self.memory.messages()]
        return Request(messages, list(self.tools.values()), may_call_tools=not last, params=self.params)

    def _paragraph_break(self) -> str | None:
        """Gives the line ends that the turn's text lacks to end a paragraph, or None if it has none."""
        said = "".join(message.text for message in self.memory.transcript.rounds())
        return "\n" * (2 - (len(said) - len(said.rstrip("\n")))) if said else None

    def _pause_before_retry(self, error: ModelError, retries: int) -> float:
        asked = error.retry_after or 0
        if not error.retryable or retries >= self.limits.model_retries or asked > _LONGEST_PAUSE_SECONDS:
            raise error
        # Jittered, so that the turns that one outage broke do not all come back at once.
        return asked or self.limits.model_retry_seconds * 2.0**retries * random.uniform(0.5, 1)

    async def _run_tools(self, calls: list[ToolCall]) -> None:
        """Runs the calls side by side, but one with an effect only once the one before it is stored."""
        reads = deque(call for call in calls if self._effect(call) is Effect.NONE)
        effects = deque(call for call in calls if self._effect(call) is not Effect.NONE)
        running: set[asyncio.Task[FinishedCall]] = set()
        effect = None
        try:
            while reads or effects or running:
                if effects and effect not in running:
                    effect = asyncio.create_task(self._run_tool(effects.popleft()))
                    running.add(effect)
                while reads and len(running) < _TOOLS_AT_ONCE:
                    running.add(asyncio.create_task(self._run_tool(reads.popleft())))
                finished, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in finished:
                    self.memory.add(await self.recorder.save_result(task.result()))
        finally:
            for task in running:
                task.cancel()
            if running:
                await asyncio.wait(running, timeout=_CANCEL_SECONDS)

    async def _run_tool(self, call: ToolCall) -> FinishedCall:
        started, request = time.monotonic(), self.memory.transcript.rounds()[-1]
        context = self.make_context(
            result_tokens=self.memory.result_tokens(), seen=self.memory.seen(request.results_shown)
        )
        outcome = await call_tool(
            self.tools.get(call.function), context, call, request.broken_calls.get(call.id)
        )
        return FinishedCall(
            call, outcome, round((time.monotonic() - started) * 1000), call.function in self.tools
        )

    def _effect(self, call: ToolCall) -> Effect:
        return self.tools[call.function].effect if call.function in self.tools else Effect.NONE
