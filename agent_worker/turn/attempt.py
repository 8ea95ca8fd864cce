"""One attempt at a turn, from its claim to its end."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
import structlog

from agent_worker import metrics
from agent_worker.agent.loop import Agent
from agent_worker.agent.memory import Memory, Shown, budget_for
from agent_worker.agent.prompts import system_prompt
from agent_worker.model.protocol import Model, ModelError
from agent_worker.tools.calling import call_tool
from agent_worker.tools.tool import ToolContext, ToolResult, Write
from agent_worker.tools.toolbox import Toolbox
from agent_worker.turn.journal import AbortRequested, Fenced, Journal
from agent_worker.turn.leases import Claim, Stop, claim_turn
from agent_worker.turn.publisher import Publisher
from agent_worker.turn.recorder import Recorder
from shared.backends import Backends
from shared.bus.turn_log import Verdict
from shared.errors import OverLimit, Unavailable
from shared.events import AnswerDelta, Event, MemoryCompacted, ThoughtDelta
from shared.messages import Failure, ToolCall
from shared.turns.answer import unanswered_calls
from shared.turns.end import Ending
from shared.turns.sweep import TIMED_OUT

log = structlog.get_logger()

_OUR_FAULT = Failure(
    "internal_error", "Something went wrong on our side. The worker's log has the cause.", True
)


@dataclass(frozen=True, slots=True)
class Workbench:
    """What all of a worker's attempts share."""

    backends: Backends
    publisher: Publisher
    models: dict[str, Model]
    toolbox: Toolbox
    http: httpx.AsyncClient


class Attempt:
    def __init__(self, bench: Workbench, turn_id: UUID, *, suspect: bool) -> None:
        self.turn_id = turn_id
        self.suspect = suspect
        self.claim: Claim | None = None
        self._bench = bench
        self._settings = bench.backends.settings
        self._stop: Stop | None = None
        # Set while the attempt waits for a model or a tool, and never while it stores: a commit is not cut.
        self._interruptible: asyncio.Task[None] | None = None
        self._agent: Agent | None = None

    def stop(self, reason: Stop) -> None:
        if self._stop is None:
            self._stop = reason
            if self._interruptible:
                self._interruptible.cancel()

    async def run(self) -> None:
        try:
            async with self._bench.backends.db.connection() as conn:
                self.claim = await claim_turn(
                    conn, self.turn_id, self._settings.lease_seconds, suspect=self.suspect
                )
            if self.claim:
                with metrics.LIVE_TURNS.track_inprogress():
                    await self._run_claimed(self.claim)
        except Fenced:
            log.warning("turn_lost")
        except Unavailable:
            log.warning("turn_left_to_the_sweep", turn_id=self.turn_id)
        except Exception:
            log.exception("turn_left_to_the_sweep", turn_id=self.turn_id)

    async def _run_claimed(self, claim: Claim) -> None:
        structlog.contextvars.bind_contextvars(
            request_id=claim.request_id, turn_id=claim.id, chat_id=claim.chat_uid, attempt=claim.attempt
        )
        metrics.QUEUE_WAIT.observe(claim.queued_seconds)
        accepted_at = time.monotonic() - claim.age_seconds
        journal = Journal(self._bench.backends, claim)
        recorder = Recorder(claim, journal, await journal.take_over() if claim.attempt > 1 else [])
        recorder.stream = self._bench.publisher.open(claim.id, claim.attempt, recorder.restate, self._heed)
        if claim.abort_requested:
            self.stop(Stop.ABORT)
        seconds_left = self._settings.turn_seconds - claim.age_seconds
        deadline = asyncio.get_running_loop().call_later(seconds_left, self.stop, Stop.TIMEOUT)
        last_events: Sequence[Event] = ()
        try:
            failure = await self._converse(claim, journal, recorder, accepted_at)
            last_events = await self._conclude(claim, journal, recorder, failure)
        finally:
            deadline.cancel()
            recorder.stream.close(last_events)

    def _heed(self, verdict: Verdict) -> None:
        self.stop(Stop.ABORT if verdict == "abort" else Stop.FENCED)

    async def _converse(
        self, claim: Claim, journal: Journal, recorder: Recorder, accepted_at: float
    ) -> Failure | None:
        try:
            self._agent = await self._make_agent(claim, journal, recorder)
            await self._follow(self._agent, recorder, accepted_at if claim.attempt == 1 else None)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._stop is None or task is None or task.uncancel() > 0:
                raise
        except AbortRequested:
            self._stop = Stop.ABORT
        except ModelError as error:
            return Failure(error.code, error.message, error.retryable, error.setting)
        except OverLimit as refusal:
            return Failure(refusal.code, refusal.message, retryable=False, setting=refusal.setting)
        except (Fenced, Unavailable):
            raise
        except Exception:
            log.exception("turn_crashed")
            return _OUR_FAULT
        return None

    async def _follow(self, agent: Agent, recorder: Recorder, accepted_at: float | None) -> None:
        if self._stop:
            return
        task = self._interruptible = asyncio.current_task()
        try:
            async with aclosing(agent.run(unanswered_calls(recorder.stored))) as steps:
                async for step in steps:
                    if isinstance(step, AnswerDelta | ThoughtDelta):
                        recorder.stream.add(step)
                        if accepted_at:
                            metrics.FIRST_TOKEN.observe(time.monotonic() - accepted_at)
                            accepted_at = None
                        continue
                    if isinstance(step, MemoryCompacted):
                        recorder.stream.add(step)
                        continue
                    self._interruptible = None
                    await recorder.record(step, agent)
                    if self._stop:
                        return
                    self._interruptible = task
        finally:
            self._interruptible = None

    async def _conclude(
        self, claim: Claim, journal: Journal, recorder: Recorder, failure: Failure | None
    ) -> Sequence[Event]:
        await recorder.close_call("failed" if failure else "aborted")
        if self._stop is Stop.FENCED:
            raise Fenced
        # An answer that is whole is stored, and neither made again nor failed.
        stop = None if recorder.finish_reason else self._stop
        if stop is Stop.HANDOVER:
            await journal.hand_over()
            await self._bench.backends.jobs.enqueue("turns", str(claim.id))
            log.info("turn_handed_over")
            return ()
        draft = recorder.draft()
        ending = Ending(
            failure=TIMED_OUT if stop is Stop.TIMEOUT else failure,
            draft=draft,
            finish_reason=recorder.finish_reason,
            memory=self._agent.memory.use(draft.content) if self._agent else None,
        )
        events = await journal.end(recorder.stored, ending)
        log.info("turn_ended", last_event=events[-1].__struct_config__.tag, code=failure and failure.code)
        return events

    async def _make_agent(self, claim: Claim, journal: Journal, recorder: Recorder) -> Agent:
        bench, settings = self._bench, self._settings
        if (model := bench.models.get(claim.model)) is None:
            message = f"This worker has no model named {claim.model}. Give it the gateway's settings."
            raise ModelError("unknown_model", message, retryable=False)
        asked_at = claim.created_at.astimezone(ZoneInfo(claim.timezone))
        system = system_prompt(settings.system_prompt, bench.toolbox.instructions(), claim.system, asked_at)
        tools = bench.toolbox.tools()
        budget = budget_for(model.settings, settings.memory_tokens, system)
        memory = Memory(await journal.recall(system, model, budget, tools), model, budget)

        async def run_tool(call: ToolCall) -> ToolResult | Write:
            request = next(message for message in reversed(recorder.stored) if message.tool_calls)
            context = ToolContext(
                claim.user_id,
                claim.chat_uid,
                claim.id,
                bench.backends,
                bench.http,
                result_tokens=memory.result_tokens(),
                seen=memory.seen(request.metadata.get("shown", Shown(results=0, trimmed=[]))),
                timezone=claim.timezone,
            )
            broken = request.metadata.get("broken_calls", {}).get(call.id)
            return await call_tool(tools.get(call.function), context, call, broken)

        return Agent(
            model=model, params=claim.params, memory=memory, tools=tools, call_tool=run_tool, limits=settings
        )
