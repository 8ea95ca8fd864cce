"""Turns an attempt's steps into rows and events: commit first, announce after.

Each write is fenced, outlasts an outage, and is safe to repeat.
"""

import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar
from uuid import UUID, uuid4

import structlog
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker import metrics
from agent_worker.agent.continuation import PartialReply
from agent_worker.agent.memory import Summary
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.tool_round import FinishedCall
from agent_worker.providers.model import ModelError
from agent_worker.tools.tool import ToolResult, Write
from agent_worker.turn.published import read_partial_reply
from agent_worker.turn.publisher import Publisher
from agent_worker.turn.stopping import Stop, Stopper
from shared import ledger
from shared.backends import Backends
from shared.background import outlasting_outages
from shared.bus.turn_log import Verdict
from shared.bus.wake import wake_one
from shared.db.tables import call_states, summaries
from shared.errors import Refusal
from shared.events import (
    AgentChanged,
    AnswerDelta,
    Delta,
    Event,
    HistoryTruncated,
    MemoryCompacted,
    Reset,
    ToolCallResult,
    ToolCallStart,
    TurnWaiting,
)
from shared.limits.accounts import refusal_of_call
from shared.messages import CallResult, Failure, MemoryUse, Message, MessageView, Outcome, ToolCall, Version
from shared.messages.parts import Reasoning, Text, open_calls
from shared.messages.views import WaitingCall
from shared.text import clean_json
from shared.tree import read_session
from shared.turns import answer, state
from shared.turns.calls import CallState
from shared.turns.first_token import claiming
from shared.turns.first_token.claiming import CallCheck, Claim
from shared.turns.state import LockedTurn

log = structlog.get_logger()

T = TypeVar("T")
FencedWork = Callable[[AsyncConnection, LockedTurn], Awaitable[T]]

# How far the claim's estimate of a prompt may be off. It is billed only if the worker dies in the call.
_FAIR_ESTIMATE = 0.2


class Fenced(Exception):
    """The turn has ended, or belongs to a later attempt."""


class TurnRecorder:
    """Changes its own state and publishes in one step, so a `reset` always agrees with the stream."""

    def __init__(
        self, backends: Backends, claim: Claim, stopper: Stopper, preamble_tokens: dict[str, int]
    ) -> None:
        self._db, self._redis, self._settings = backends.db, backends.redis, backends.settings
        self._backends, self._claim, self._stopper = backends, claim, stopper
        # The answer so far, as the loop and as clients see it.
        self._stored: list[tuple[Message, MessageView]] = []
        # The call whose text is published and not stored yet, and the call whose ledger row is open.
        self._speaking: ModelCall | None = None
        # Published text that is not stored yet, and that the next model call is to continue.
        self.partial_reply: PartialReply | None = None
        # A call's first delta goes out at once.
        self._spoke_last: ModelCall | None = None
        self._open: tuple[ModelCall, ledger.Call] | None = None
        # The row that the claim has opened, until a call takes it.
        self._spare_row = claim.opened_row
        self._preamble_tokens = preamble_tokens
        self._accepted_at = time.monotonic() - claim.queued_seconds if claim.attempt == 1 else None
        self._compaction: MemoryCompacted | None = None
        self._messages_left_out = 0
        # Set once the answer is whole.
        self.finish_reason: str | None = None
        self._output: Any = None
        self.call_states: Mapping[str, CallState] = {}
        # The agent that has the turn, and its model.
        self._agent, self._model = claim.spec.agent, claim.spec.model

    async def begin(self, publisher: Publisher) -> None:
        """Takes over what earlier attempts left, and opens the turn's stream."""

        async def take_over(conn: AsyncConnection, turn: LockedTurn) -> None:
            await ledger.close_lost_calls(conn, turn.id)
            self._stored = await read_session(conn, turn.session_id)
            self.call_states = await answer.read_call_states(conn, turn.id)

        claim, spec = self._claim, self._claim.spec
        if claim.attempt > 1:
            await self._fenced(take_over)
            stored = self.answer_so_far()
            # While a tool call is open, no reply has begun.
            if spec.append_only and not open_calls(stored):
                self.partial_reply = await read_partial_reply(self._backends, claim.id, claim.attempt, stored)
                if self.partial_reply:
                    metrics.ANSWERS_CONTINUED.labels("takeover").inc()
        self.stream = publisher.open(claim.id, claim.attempt, self._restate, self._heed)
        rounds = sum(message.role == "assistant" for message in self.answer_so_far())
        if spec.prefill and rounds == spec.given_rounds and not self.partial_reply:
            self.partial_reply = PartialReply(spec.prefill).broken_off()
            self.stream.add(AnswerDelta(spec.prefill))

    def answer_so_far(self) -> list[Message]:
        return [message for message, _ in self._stored]

    def speak_as(self, agent: str, model: str, *, is_handoff: bool) -> None:
        self._agent, self._model = agent, model
        if is_handoff:
            metrics.HANDOFFS.labels(agent).inc()
            self.stream.add(AgentChanged(agent, model))

    def publish(self, event: Delta | MemoryCompacted | HistoryTruncated) -> None:
        call = self._speaking
        may_wait = call is not None and call is self._spoke_last and not call.reply.is_gathered
        self._spoke_last = call
        self.stream.add(event, may_wait=may_wait)
        if isinstance(event, MemoryCompacted):
            self._compaction = event
        elif isinstance(event, HistoryTruncated):
            self._messages_left_out = max(self._messages_left_out, event.messages)
        elif self._accepted_at:
            metrics.FIRST_TOKEN.observe(time.monotonic() - self._accepted_at)
            self._accepted_at = None

    async def start_call(self, call: ModelCall) -> None:
        claim = self._claim
        row = ledger.Call(
            id=self._spare_row.id if self._spare_row else uuid4(),
            user_id=claim.user_id,
            chat_uid=claim.chat_uid,
            turn_id=claim.id,
            round=call.round,
            agent=self._agent,
            purpose=call.purpose,
            model=call.model.name,
            prices=call.model.settings.prices,
            estimated_prompt_tokens=call.estimate_prompt(),
        )
        with self._stopper.held_off():
            found = await self._open_ledger_row(call, row)
            if found is None:
                raise Fenced
            refusal = refusal_of_call(found.accounts, row.model, self._settings)
            if found.abort_requested or refusal:
                await self.unfenced(lambda conn: ledger.withdraw_call(conn, row.id))
            if found.abort_requested:
                self._stopper.stop(Stop.ABORT)
            elif refusal:
                raise refusal
            else:
                self._open, self._spare_row = (call, row), None
                self._speaking = call if call.purpose == "answer" else None

    async def _open_ledger_row(self, call: ModelCall, row: ledger.Call) -> CallCheck | None:
        """Needs no round trip if the claim has opened the row for this very call, with a fair estimate."""
        spec, spare = self._claim.spec, self._spare_row
        if spare and (row.round, row.purpose, row.model, row.agent) == (1, "answer", spec.model, spec.agent):
            if math.isclose(spare.prompt_tokens, row.estimated_prompt_tokens, rel_tol=_FAIR_ESTIMATE):
                return CallCheck(abort_requested=False, accounts=spare.accounts)
            # What a caller has added is no guide to the next caller's turn.
            if not (spec.tools or spec.instructions or spec.output_schema or self._claim.system):
                self._preamble_tokens[spec.agent] = call.estimate_preamble()
        return await self.unfenced(lambda conn: claiming.open_ledger_row(conn, row, self._claim.attempt))

    async def end_call(self, call: ModelCall, error: ModelError | None) -> None:
        if error:
            metrics.MODEL_ERRORS.labels(call.model.name, error.code).inc()
            log.warning("model_call_failed", model=call.model.name, code=error.code)
        elif call.ends_the_turn and self._claim.spec.output_schema is None:
            self.finish_reason = "max_rounds" if call.reply.tool_calls else call.reply.finish_reason
        with self._stopper.held_off():
            await self.close_ledger_row("failed" if error else "done")

    def keep_output(self, call: ModelCall, output: Any) -> None:
        self.finish_reason, self._output = call.reply.finish_reason, clean_json(output)

    async def close_ledger_row(self, outcome: Outcome) -> None:
        await self._withdraw_spare_row()
        if self._open:
            call, row = self._open
            usage, times = call.usage(), call.times_ms()
            await self.unfenced(lambda conn: ledger.close_call(conn, row, outcome, usage, **times))
            self._open = None

    async def _withdraw_spare_row(self) -> None:
        if spare := self._spare_row:
            await self.unfenced(lambda conn: ledger.withdraw_call(conn, spare.id))
            self._spare_row = None

    def discard_call(self) -> None:
        if call := self._speaking:
            metrics.MODEL_RETRIES.labels(call.model.name).inc()
            if call.first_token_at or call.continues:
                self.stream.restart()
        self._speaking = self.partial_reply = None

    def retry_call(self) -> None:
        if not (call := self._speaking):
            return
        if not (call.continues or (self._claim.spec.append_only and call.answer)):
            self.discard_call()
            return
        metrics.MODEL_RETRIES.labels(call.model.name).inc()
        metrics.ANSWERS_CONTINUED.labels("model_error").inc()
        self._speaking, self.partial_reply = None, call.so_far().broken_off()
        # The `reset` takes nothing back. It puts the break into the log, for an attempt that takes over.
        self.stream.restart()

    async def save_summary(self, summary: Summary) -> None:
        save = insert(summaries).values(**vars(summary)).on_conflict_do_nothing()
        with self._stopper.held_off():
            await self._fenced(lambda conn, _: conn.execute(save))

    async def save_request(self, message: Message, round_: int) -> None:
        with self._stopper.held_off():
            # A search that comes before the first model call must not be billed as one if the worker dies.
            await self._withdraw_spare_row()
            joined_at = self._unstored().joined_at
            await self._add_once(
                lambda conn, turn: answer.add_request(conn, turn, message, round_, joined_at)
            )
            self._speaking = self.partial_reply = None
            for call in message.calls:
                self.stream.add(ToolCallStart(call.id, call.function, call.arguments, round_))

    async def mark_started(self, call: ToolCall) -> None:
        mark = insert(call_states).values(turn_id=self._claim.id, call_id=call.id, started=True)
        mark = mark.on_conflict_do_update(index_elements=call_states.primary_key, set_={"started": True})

        async def mark_unless_aborted(conn: AsyncConnection, turn: LockedTurn) -> None:
            if turn.abort_requested:
                self._stopper.stop(Stop.ABORT)
            else:
                await conn.execute(mark)

        with self._stopper.held_off():
            await self._fenced(mark_unless_aborted)

    async def save_result(self, finished: FinishedCall) -> Message:
        call, outcome = finished.call, finished.outcome

        async def add(conn: AsyncConnection, turn: LockedTurn) -> None:
            done = await _apply(conn, outcome) if isinstance(outcome, Write) else outcome
            result = CallResult(
                call.id, done.content, done.is_error, finished.duration_ms, done.sources, done.was_run
            )
            await answer.add_message(conn, turn, Message("tool", [result], agent=self._agent))

        with self._stopper.held_off():
            message = await self._add_once(add)
            assert message.result
            self.stream.add(ToolCallResult.of(call, message.result))
            metrics.TOOL_CALLS.labels(finished.label, "error" if message.result.is_error else "ok").inc()
            if isinstance(outcome, Write):
                await outcome.after_commit()
        return message

    async def wait(self, calls: list[WaitingCall]) -> TurnWaiting | None:
        """Gives up the turn until these calls are settled. Gives None if it has been aborted instead."""

        async def work(conn: AsyncConnection, turn: LockedTurn) -> TurnWaiting | None:
            if turn.abort_requested:
                return None
            since = await state.wait(conn, turn, calls)
            return TurnWaiting(calls, since + timedelta(seconds=self._settings.wait_seconds))

        return await self._fenced(work)

    async def end(
        self, failure: Failure | None, memory: Callable[[str], MemoryUse] | None
    ) -> Sequence[Event]:
        """Stores what the model has said so far as the last message, and gives the last events."""
        reply = self._unstored()
        last = Message("assistant", [Reasoning(reply.reasoning), Text(reply.text)])
        if self._speaking:
            last = self._speaking.message(with_calls=False)
        last.agent, last.model = self._agent, last.model or self._model
        ending = answer.Ending(
            failure=failure,
            last=last,
            finish_reason=self.finish_reason,
            output=self._output,
            memory=memory(last.text) if memory else None,
            compaction=self._compaction,
            messages_left_out=self._messages_left_out,
            joined_at=reply.joined_at,
        )

        async def work(conn: AsyncConnection, turn: LockedTurn) -> tuple[Sequence[Event], UUID | None]:
            return await answer.end_turn(conn, turn, self.answer_so_far(), ending), turn.successor

        events, successor = await self._fenced(work)
        if successor:
            await wake_one(self._redis, "turns", str(successor))
        return events

    async def unfenced(self, work: Callable[[AsyncConnection], Awaitable[T]]) -> T:
        """Runs a read, or a write that checks the attempt itself."""

        async def once() -> T:
            async with self._db.connection() as conn:
                return await work(conn)

        return await outlasting_outages(once, self._settings.turn_seconds)

    async def _fenced(self, work: FencedWork[T]) -> T:
        """Runs a write under the turn's lock, if this attempt still holds the turn."""

        async def once() -> T:
            async with self._db.transaction() as conn:
                turn = await state.lock_live_turn(conn, self._claim.id)
                if turn is None or (turn.attempt, turn.status) != (self._claim.attempt, "running"):
                    raise Fenced
                return await work(conn, turn)

        return await outlasting_outages(once, self._settings.turn_seconds)

    async def _add_once(self, add: FencedWork[None]) -> Message:
        """Adds the answer's next message, unless an earlier try was committed and only its reply lost."""

        async def work(conn: AsyncConnection, turn: LockedTurn) -> list[tuple[Message, MessageView]]:
            if not (added := await read_session(conn, turn.session_id, skip=len(self._stored))):
                await add(conn, turn)
                added = await read_session(conn, turn.session_id, skip=len(self._stored))
            return added

        self._stored += await self._fenced(work)
        return self._stored[-1][0]

    def _unstored(self) -> PartialReply:
        """Returns what readers have of the reply that is under way."""
        return self._speaking.so_far() if self._speaking else self.partial_reply or PartialReply("")

    def _restate(self) -> Reset:
        claim, views = self._claim, [view for _, view in self._stored]
        call, reply = self._speaking, self._unstored()
        if reply.text or reply.reasoning:
            unstored = MessageView(
                id=call.message_id if call else uuid4(),
                parent_id=views[-1].id if views else claim.question_uid,
                session_id=claim.session_id,
                turn_id=claim.id,
                role="assistant",
                content=reply.text,
                reasoning=reply.reasoning or None,
                agent=self._agent,
                model_id=call.model.name if call else self._model,
                metadata={"joined_at": reply.breaks} if reply.breaks else {},
                version=Version(claim.version, claim.version),
                created_at=datetime.now(UTC),
            )
            views.append(unstored)
        return Reset(views)

    def _heed(self, verdict: Verdict) -> None:
        self._stopper.stop(Stop.ABORT if verdict == "abort" else Stop.FENCED)


async def _apply(conn: AsyncConnection, write: Write) -> ToolResult:
    try:
        async with conn.begin_nested():
            return await write.apply(conn)
    except Refusal as refusal:
        return ToolResult(refusal.message, is_error=True)
