"""The tool loop: ask the model, run the tools that it asks for, and ask again."""

import asyncio
import random
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from agent_worker.agent.memory import Memory
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.prompts import ANSWER_NOW, OUTCOME_UNKNOWN
from agent_worker.agent.steps import Retrying, Step, ToolFinished, ToolsRequested
from agent_worker.model.protocol import CONTEXT_TOO_LONG, Model, ModelError, Request
from agent_worker.tools.tool import Effect, Tool, ToolResult, Write
from shared.messages import ToolCall
from shared.settings.limits import Limits

_LONGEST_PAUSE_SECONDS = 60
_TOOLS_AT_ONCE = 16
_CANCEL_SECONDS = 1


@dataclass(kw_only=True)
class Agent:
    model: Model
    params: dict[str, Any]
    memory: Memory
    tools: dict[str, Tool]
    call_tool: Callable[[ToolCall], Awaitable[ToolResult | Write]]
    limits: Limits
    _call: ModelCall = field(init=False)

    async def run(self, unanswered: list[ToolCall]) -> AsyncGenerator[Step, None]:
        """Go on from the history's last message. `unanswered` are the calls that an earlier attempt left."""
        calls = []
        for call in unanswered:
            # A tool that is no longer on offer may have been of any kind.
            if call.function not in self.tools or self._effect(call) is Effect.OUTSIDE:
                yield ToolFinished(call, ToolResult(OUTCOME_UNKNOWN, is_error=True), duration_ms=0)
            else:
                calls.append(call)
        round_ = sum(entry.role == "assistant" for entry in self.memory.history.current)
        while True:
            async with aclosing(self._run_tools(calls)) as results:
                async for result in results:
                    yield result
            round_ += 1
            async with aclosing(self._ask(round_)) as steps:
                async for step in steps:
                    yield step
            for summary in self.memory.prove():
                yield summary
            if self._call.ends_the_turn:
                return
            calls = self._call.reply.tool_calls
            yield ToolsRequested(self._call)

    async def _ask(self, round_: int) -> AsyncGenerator[Step, None]:
        retries, tightened = 0, False
        while True:
            async with aclosing(self.memory.compact(round_)) as steps:
                async for step in steps:
                    yield step
            self._call = ModelCall("answer", round_, self._request(round_), lead=self._paragraph_break())
            try:
                async with aclosing(self._call.run(self.model)) as steps:
                    async for step in steps:
                        yield step
                return
            except ModelError as error:
                if error.code == CONTEXT_TOO_LONG and not tightened:
                    self.memory.tighten()
                    tightened, pause = True, 0.0
                else:
                    pause = self._pause_before_retry(error, retries)
                    retries += 1
            yield Retrying()
            await asyncio.sleep(pause)

    def _request(self, round_: int) -> Request:
        messages = self.memory.messages()
        last = round_ >= self.limits.max_rounds
        if last:
            messages[0].content += f"\n\n{ANSWER_NOW}"
        return Request(messages, list(self.tools.values()), may_call_tools=not last, params=self.params)

    def _paragraph_break(self) -> str | None:
        """The line ends that the turn's text so far lacks to end a paragraph, or None if it has no text."""
        said = "".join(entry.content for entry in self.memory.history.current if entry.role == "assistant")
        return "\n" * (2 - (len(said) - len(said.rstrip("\n")))) if said else None

    def _pause_before_retry(self, error: ModelError, retries: int) -> float:
        asked = error.retry_after or 0
        if not error.retryable or retries >= self.limits.model_retries or asked > _LONGEST_PAUSE_SECONDS:
            raise error
        # Jittered, so that the turns that one outage broke do not all come back at once.
        return asked or self.limits.model_retry_seconds * 2.0**retries * random.uniform(0.5, 1)

    async def _run_tools(self, calls: list[ToolCall]) -> AsyncGenerator[ToolFinished, None]:
        """Calls run side by side, but one with an effect starts only once the one before it is stored."""
        reads = deque(call for call in calls if self._effect(call) is Effect.NONE)
        effects = deque(call for call in calls if self._effect(call) is not Effect.NONE)
        running: set[asyncio.Task[ToolFinished]] = set()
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
                    yield task.result()
        finally:
            for task in running:
                task.cancel()
            if running:
                await asyncio.wait(running, timeout=_CANCEL_SECONDS)

    async def _run_tool(self, call: ToolCall) -> ToolFinished:
        started = time.monotonic()
        outcome = await self.call_tool(call)
        return ToolFinished(call, outcome, round((time.monotonic() - started) * 1000))

    def _effect(self, call: ToolCall) -> Effect:
        return self.tools[call.function].effect if call.function in self.tools else Effect.NONE
