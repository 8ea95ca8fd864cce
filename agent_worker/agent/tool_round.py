"""Handles the tool calls of one model reply: runs them, or leaves them waiting for the client."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Protocol
from uuid import UUID

from agent_worker.agent import prompts
from agent_worker.agent.context_window import ContextWindow
from agent_worker.tools.calling import NeedsScreening, call_tool, check_arguments, fit_for_model
from agent_worker.tools.search import ToolSearch
from agent_worker.tools.tool import Effect, NeedsApproval, Tool, ToolContext, ToolResult, Write
from shared.chats import Message, Part, ToolCall
from shared.chats.views import Needs, WaitingCall
from shared.plugins.hooks import Screen
from shared.settings.named_agents import AgentProfile
from shared.turns.calls import CallState, unprefixed_name
from shared.turns.handoffs import is_handoff
from shared.turns.spec import TurnSpec

_TOOLS_AT_ONCE = 16
_CANCEL_SECONDS = 1
# A call that ends within this time is stored in one commit with the message that asked for it.
_QUICK_SECONDS = 0.003


@dataclass(slots=True)
class FinishedCall:
    call: ToolCall
    outcome: ToolResult | Write
    duration_ms: int
    # The tool's name in the metrics. One that a model or a client made up would be a label without bound.
    label: str


@dataclass(slots=True)
class ChildProgress:
    # By call id, the results of the sub-agents that have ended or were refused.
    results: dict[str, ToolResult] = field(default_factory=dict)
    # The sub-agents' calls that the user has yet to decide on.
    waiting: list[WaitingCall] = field(default_factory=list)


class AwaitingChildren(Exception):
    """Nothing is left to do for the turn until its sub-agents have ended or need an approval."""


class Delegator(Protocol):
    async def advance(self, calls: list[ToolCall]) -> ChildProgress:
        """Takes the sub-agents of these calls as far as is possible without waiting for any."""


_Running = asyncio.Task[FinishedCall]


class CallRecorder(Protocol):
    """Stores the start and the result of each tool call."""

    @property
    def call_states(self) -> Mapping[str, CallState]:
        """By tool call id, the user's decision and whether an earlier attempt has started the call."""

    @property
    def child_turns(self) -> Mapping[str, UUID]:
        """By the id of a call to a sub-agent, the id of the turn that is to answer it."""

    @property
    def has_unsaved(self) -> bool: ...

    async def commit(self) -> None: ...

    async def mark_started(self, call: ToolCall) -> None: ...

    async def add_result(self, finished: FinishedCall) -> Message:
        """Commits a database `Write` with its result at once. Other results wait for the next commit."""


@dataclass(kw_only=True)
class ToolRunner:
    profile: AgentProfile
    # All that the agent may call. With a `search`, a request holds only some of them.
    tools: dict[str, Tool]
    search: ToolSearch | None
    window: ContextWindow
    # Builds a `ToolContext`. The user, chat and turn are already bound.
    make_context: Callable[..., ToolContext]
    recorder: CallRecorder
    spec: TurnSpec
    screen: Screen
    sub_agents: Delegator
    max_result_bytes: int

    def offered(self) -> list[Tool]:
        """Returns the tools for the next model request."""
        if self.search is None:
            return list(self.tools.values())
        return self.search.offered(self.tools, self.window.transcript.messages())

    async def screened(self, request: Message) -> Message:
        """Runs the `tool_call` hooks. Returns the model's message with their arguments and verdicts."""
        if not self.screen.has("tool_call"):
            return request
        parts: list[Part] = []
        for part in request.parts:
            if isinstance(part, ToolCall) and part.id not in request.broken_calls:
                parts += filter(None, await self.screen.call(part))
            else:
                parts.append(part)
        return replace(request, parts=parts)

    async def settle(self, calls: list[ToolCall]) -> list[WaitingCall]:
        """Runs or refuses each tool call that can be decided now. Returns those that wait for the client.

        Raises `AwaitingChildren` if none does, and sub-agents are still at work.
        """
        needs: dict[str, Needs] = {}
        to_run, delegated = [], []
        for call in calls:
            if result := self._result_without_running(call) or await self._refusal_before_asking(call):
                await self._save(FinishedCall(call, result, 0, self._label(call)))
            elif need := self._needs(call):
                needs[call.id] = need
            elif call.id in self.recorder.child_turns:
                delegated.append(call)
            else:
                to_run.append(call)
        children = await self._delegate(delegated) if delegated else ChildProgress()
        needs |= dict.fromkeys(await self._run_all(to_run), "approval")
        waiting = []
        for call in calls:
            if needs.get(call.id) == "approval" and not self.spec.can_ask_about(call.function):
                await self._save(FinishedCall(call, _not_run(prompts.CANNOT_ASK), 0, self._label(call)))
            elif call.id in needs:
                waiting.append(WaitingCall(call.id, call.function, call.arguments, needs[call.id]))
        waiting += children.waiting
        if not waiting and len(children.results) < len(delegated):
            raise AwaitingChildren
        return waiting

    async def _delegate(self, calls: list[ToolCall]) -> ChildProgress:
        children = await self.sub_agents.advance(calls)
        for call in calls:
            if result := children.results.get(call.id):
                fit = await fit_for_model(result, self.screen, self.max_result_bytes)
                await self._save(FinishedCall(call, fit, result.duration_ms, self._label(call)))
        return children

    def _result_without_running(self, call: ToolCall) -> ToolResult | None:
        state, tool = self._state(call), self.tools.get(call.function)
        # A tool that is no longer on offer may have been of any kind.
        if state.started and (tool is None or tool.effect is Effect.OUTSIDE):
            return ToolResult(prompts.OUTCOME_UNKNOWN, is_error=True)
        if (verdict := self._request().verdicts.get(call.id)) and verdict.outcome == "block":
            return _not_run(f"This call was blocked. {verdict.reason}")
        if (decision := state.decision) and decision.result:
            return decision.result
        if decision and not decision.approve:
            return _not_run(prompts.denial(decision.reason))
        if is_handoff(call) and call.id != next(filter(is_handoff, self._request().calls)).id:
            return _not_run(prompts.ONE_HANDOFF)
        if self._is_one_too_many(call):
            return _not_run(prompts.NO_MORE_CALLS)
        return None

    async def _refusal_before_asking(self, call: ToolCall) -> ToolResult | None:
        """Returns the error of a call with bad arguments, which the user would approve in vain."""
        if self._needs(call) != "approval":
            return None
        refusal = await check_arguments(self.tools[call.function], self._context(call), call)
        return refusal and await fit_for_model(refusal, self.screen, self.max_result_bytes)

    def _is_one_too_many(self, call: ToolCall) -> bool:
        if self.spec.max_own_calls is None:
            return False
        if self.spec.max_own_calls == 0:
            return self._effect(call) is not Effect.CLIENT
        rounds = self.window.transcript.rounds()[self.spec.uncounted_rounds :]
        own = [each.id for said in rounds for each in said.calls if self._effect(each) is not Effect.CLIENT]
        return call.id in own[self.spec.max_own_calls :]

    def _needs(self, call: ToolCall) -> Needs | None:
        tool = self.tools.get(call.function)
        if tool is None or call.id in self._request().broken_calls or self._state(call).decision:
            return None
        if tool.effect is Effect.CLIENT:
            return "result"
        if call.id in self._request().verdicts:
            return "approval"
        return "approval" if needs_approval(tool, self.profile) else None

    async def _run_all(self, calls: list[ToolCall]) -> list[str]:
        """Runs the calls side by side, but one with an effect only once the one before it is stored.

        Returns the ids of those that turned out to need an approval, and so did nothing.
        """
        reads = deque(call for call in calls if self._effect(call) is Effect.NONE)
        effects = deque(call for call in calls if self._effect(call) is not Effect.NONE)
        running: set[_Running] = set()
        effect, unapproved = None, []
        try:
            while reads or effects or running:
                if effects and effect not in running:
                    if self._effect(effects[0]) is Effect.OUTSIDE:
                        await self.recorder.mark_started(effects[0])
                    effect = asyncio.create_task(self._run(effects.popleft()))
                    running.add(effect)
                while reads and len(running) < _TOOLS_AT_ONCE:
                    running.add(asyncio.create_task(self._run(reads.popleft())))
                finished, running = await self._wait_for_one(running)
                for task in finished:
                    try:
                        await self._save(task.result())
                    except NeedsApproval:
                        unapproved.append(task.result().call.id)
        finally:
            for task in running:
                task.cancel()
            if running:
                await asyncio.wait(running, timeout=_CANCEL_SECONDS)
        return unapproved

    async def _wait_for_one(self, running: set[_Running]) -> tuple[set[_Running], set[_Running]]:
        """Returns the finished and the running tool calls. Commits pending steps if none ends quickly."""
        seconds = _QUICK_SECONDS if self.recorder.has_unsaved else None
        finished, running = await asyncio.wait(running, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if not finished:
            await self.recorder.commit()
        return finished, running

    async def _run(self, call: ToolCall) -> FinishedCall:
        started, context = time.monotonic(), self._context(call)
        tool, broken = self.tools.get(call.function), self._request().broken_calls.get(call.id)
        # A handoff's result is only our record of it, and an error in its place would undo the handoff.
        screen = self.screen if self.screen.has("tool_result") and not is_handoff(call) else None
        outcome = await call_tool(tool, context, call, broken, screen)
        return FinishedCall(call, outcome, round((time.monotonic() - started) * 1000), self._label(call))

    def _context(self, call: ToolCall) -> ToolContext:
        return self.make_context(
            result_tokens=self.window.result_tokens(),
            seen=self.window.seen(self._request().results_shown),
            folders=self.profile.notes,
            is_allowed=self._is_allowed(call),
        )

    async def _save(self, finished: FinishedCall) -> None:
        try:
            self.window.add(await self.recorder.add_result(finished))
        except NeedsScreening as pending:
            await pending.screen()
            await self._save(finished)
        # Unlike a read, such a call cannot be made again if its result is lost.
        if self._effect(finished.call) is Effect.OUTSIDE:
            await self.recorder.commit()

    def _is_allowed(self, call: ToolCall) -> bool:
        decision = self._state(call).decision
        return bool(decision and decision.approve) or _is_among(call.function, self.profile.run_unasked)

    def _request(self) -> Message:
        return self.window.transcript.rounds()[-1]

    def _state(self, call: ToolCall) -> CallState:
        return self.recorder.call_states.get(call.id, CallState())

    def _effect(self, call: ToolCall) -> Effect:
        return self.tools[call.function].effect if call.function in self.tools else Effect.NONE

    def _label(self, call: ToolCall) -> str:
        if call.function not in self.tools:
            return "unknown"
        return {Effect.CLIENT: "client", Effect.DELEGATE: "sub_agent"}.get(self._effect(call), call.function)


def needs_approval(tool: Tool, profile: AgentProfile) -> bool:
    """Returns whether every call of this tool waits. A hook or a note tool may make single calls wait too."""
    return _is_among(tool.name, profile.ask_before) or (
        tool.asks_first and not _is_among(tool.name, profile.run_unasked)
    )


def _is_among(tool: str, patterns: list[str]) -> bool:
    names = {tool, unprefixed_name(tool)}
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _not_run(why: str) -> ToolResult:
    return ToolResult(why, is_error=True, was_run=False)
