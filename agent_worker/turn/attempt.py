"""One attempt at a turn, from its claim to its end."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
import structlog

from agent_worker import metrics
from agent_worker.agent.loop import Agent
from agent_worker.agent.memory import Memory
from agent_worker.agent.prompts import system_prompt
from agent_worker.providers.model import Model, ModelError
from agent_worker.tools.tool import ToolContext
from agent_worker.tools.toolbox import Toolbox
from agent_worker.turn.attachments import load_attachments
from agent_worker.turn.publisher import Publisher
from agent_worker.turn.recall import recall
from agent_worker.turn.recorder import Fenced, TurnRecorder
from agent_worker.turn.stopping import Stop, Stopper
from shared.backends import Backends
from shared.bus.wake import wake_one
from shared.errors import OverLimit, Unavailable
from shared.events import Event
from shared.messages import Failure
from shared.turns import first_token, state
from shared.turns.first_token import Claim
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
        self.stopper = Stopper()
        self._bench = bench
        self._settings = bench.backends.settings
        self._memory: Memory | None = None

    async def run(self) -> None:
        try:
            async with self._bench.backends.db.connection() as conn:
                self.claim = await first_token.claim(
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
            request_id=claim.spec.request_id, turn_id=claim.id, chat_id=claim.chat_uid, attempt=claim.attempt
        )
        metrics.QUEUE_WAIT.observe(claim.queued_seconds)
        recorder = TurnRecorder(self._bench.backends, claim, self.stopper)
        await recorder.begin(self._bench.publisher)
        if claim.abort_requested:
            self.stopper.stop(Stop.ABORT)
        seconds_left = self._settings.turn_seconds - claim.seconds_run
        deadline = asyncio.get_running_loop().call_later(seconds_left, self.stopper.stop, Stop.TIMEOUT)
        last_events: Sequence[Event] = ()
        try:
            failure = await self._run_agent(claim, recorder)
            last_events = await self._conclude(claim, recorder, failure)
        finally:
            deadline.cancel()
            recorder.stream.close(last_events)

    async def _run_agent(self, claim: Claim, recorder: TurnRecorder) -> Failure | None:
        """Runs the loop until it returns or is stopped, and gives its failure if it had one."""
        try:
            agent = await self._make_agent(claim, recorder)
            if not self.stopper.reason:
                with self.stopper.stoppable():
                    await agent.run()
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

    async def _conclude(
        self, claim: Claim, recorder: TurnRecorder, failure: Failure | None
    ) -> Sequence[Event]:
        """Ends the turn or hands it over, and gives the events that are left to announce."""
        await recorder.close_ledger_row("failed" if failure else "aborted")
        if self.stopper.reason is Stop.FENCED:
            raise Fenced
        # An answer that is whole is stored, and neither made again nor failed.
        stop = None if recorder.finish_reason else self.stopper.reason
        if stop is Stop.HANDOVER:
            await recorder.unfenced(lambda conn: state.hand_over(conn, claim.id, claim.attempt))
            await wake_one(self._bench.backends.redis, "turns", str(claim.id))
            log.info("turn_handed_over")
            return ()
        failure = TIMED_OUT if stop is Stop.TIMEOUT else failure
        events = await recorder.end(failure, self._memory.use if self._memory else None)
        log.info("turn_ended", last_event=events[-1].__struct_config__.tag, code=failure and failure.code)
        return events

    async def _make_agent(self, claim: Claim, recorder: TurnRecorder) -> Agent:
        bench, settings, spec = self._bench, self._settings, claim.spec
        if (model := bench.models.get(spec.model)) is None:
            message = f"This worker has no model named {spec.model}. Give it the gateway's settings."
            raise ModelError("unknown_model", message, retryable=False)
        asked_at = claim.created_at.astimezone(ZoneInfo(spec.timezone))
        system = system_prompt(settings.system_prompt, bench.toolbox.instructions(), claim.system, asked_at)
        tools = bench.toolbox.tools()
        transcript = await recorder.unfenced(lambda conn: recall(conn, claim, system, model, tools, settings))
        if claim.chat_has_attachments:
            tools = tools | await recorder.unfenced(
                lambda conn: load_attachments(conn, claim.chat_id, transcript, model.settings, settings)
            )
        self._memory = Memory(transcript, system, model, settings.memory_tokens)
        whose = claim.user_id, claim.chat_uid, claim.id
        return Agent(
            model=model,
            params=spec.params or {},
            memory=self._memory,
            tools=tools,
            make_context=partial(ToolContext, *whose, bench.backends, bench.http, timezone=spec.timezone),
            recorder=recorder,
            limits=settings,
        )
