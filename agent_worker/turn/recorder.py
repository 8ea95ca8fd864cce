"""Turns what the agent does into rows and events. A step is committed first, and announced after.

The end of a model call, its tool calls and the results of quick tools that only read are collected, and
committed together with the start of the next model call. Whoever is about to wait calls `commit` first.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, TypeVar
from uuid import UUID, uuid4

import msgspec
import structlog
from sqlalchemy import literal, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker import metrics
from agent_worker.agent.context_window import Summary
from agent_worker.agent.continuation import PartialReply
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.tool_round import FinishedCall
from agent_worker.providers.model import ModelError, metric_label
from agent_worker.tools.images import ImageResult
from agent_worker.tools.tool import ToolResult, Write
from agent_worker.turn.billing import Billing
from agent_worker.turn.claim import Claim
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.published import read_partial_reply
from agent_worker.turn.recipes import RecipeWriter
from agent_worker.turn.snapshot import Snapshot
from agent_worker.turn.steps import Fenced, OpeningCall, Step, StepResult, TurnRows
from agent_worker.turn.stopping import Stop, Stopper
from shared import ledger
from shared import metrics as shared_metrics
from shared.bus.turn_log import Verdict
from shared.bus.wake import wake_one
from shared.chats import Failure, MemoryUse, Message, Outcome, ToolCall
from shared.chats.messages import Reasoning, Text, open_calls
from shared.chats.tree import read_session
from shared.chats.views import WaitingCall
from shared.db.columns import Json
from shared.db.tables import summaries, turns
from shared.errors import ApiError
from shared.events import (
    AgentChanged,
    AnswerDelta,
    Delta,
    Event,
    HistoryTruncated,
    MemoryCompacted,
    Reset,
    ToolCallStart,
    TurnWaiting,
)
from shared.limits.quotas import quota_error_from
from shared.settings.named_agents import AgentPin
from shared.text import clean_json
from shared.turns import state
from shared.turns.calls import CallState
from shared.turns.ending import Answer, LastReply, end_children, plan_ending, read_call_states
from shared.turns.state import LockedTurn

log = structlog.get_logger()

T = TypeVar("T")


@dataclass(slots=True)
class _Unsaved:
    """A message that the next commit stores."""

    message: Message
    row: dict[str, Any]
    events: Sequence[Event] = ()
    # The name of its tool in the metrics, if it is a result.
    tool_label: str = ""


class TurnRecorder:
    """Stores one attempt's steps in Postgres and publishes them as events.

    Its state changes as it publishes, so a snapshot (`reset` event) always agrees with the stream.
    """

    def __init__(self, context: WorkerContext, claim: Claim, stopper: Stopper) -> None:
        self._context, self._claim, self._stopper = context, claim, stopper
        self._settings = context.backends.settings
        self.rows = TurnRows(context.backends.db, claim, context.limit_rules, self._settings.turn_seconds)
        # What is stored, and its messages as clients see them.
        self._answer = Answer(turn_id=claim.id, session_id=claim.session_id, spec=claim.spec)
        self._snapshot = Snapshot(claim)
        # What the next commit stores.
        self._unsaved: list[_Unsaved] = []
        self._billing = Billing(claim, context.claimer, self._answer)
        self.recipes = RecipeWriter(claim, context.stored_texts)
        # The model call whose text is published and not stored yet.
        self._streaming: ModelCall | None = None
        # Published text that is not stored yet, and that the next model call is to continue.
        self.partial_reply: PartialReply | None = None
        self._last = LastReply()
        self._accepted_at = time.monotonic() - claim.queued_seconds if claim.attempt == 1 else None
        # The agent that has the turn, and its model.
        self._agent, self._model = claim.spec.agent, claim.spec.model
        # The names of that agent's tools that call a sub-agent.
        self.delegate_tools: Collection[str] = ()

    @property
    def is_answered(self) -> bool:
        """Whether the model has given its whole answer."""
        return self._last.finish_reason is not None

    @property
    def messages(self) -> list[Message]:
        """The answer's messages that are stored."""
        return self._answer.messages

    @property
    def pins(self) -> list[AgentPin]:
        """The versions of the agents that the turn has had so far."""
        return self._answer.spec.pins

    @property
    def call_states(self) -> Mapping[str, CallState]:
        return self._answer.call_states

    @property
    def child_turns(self) -> Mapping[str, UUID]:
        return self._answer.child_turns

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved or self._billing.closing)

    async def begin(self) -> None:
        """Loads what earlier attempts at the turn have stored, and opens the turn's event stream."""
        claim, spec = self._claim, self._claim.spec
        if claim.attempt > 1:
            await self.rows.fenced(self._take_over)
            # While a tool call is open, no reply has begun.
            if spec.append_only and not open_calls(self.messages):
                backends = self._context.backends
                self.partial_reply = await read_partial_reply(
                    backends, claim.id, claim.attempt, self.messages
                )
                if self.partial_reply:
                    metrics.ANSWERS_CONTINUED.labels("takeover").inc()
        self.stream = self._context.publisher.open(claim.id, claim.attempt, self._reset, self._stop_for)
        if spec.prefill and len(self._answer.rounds) == spec.given_rounds and not self.partial_reply:
            self.partial_reply = PartialReply(spec.prefill).broken_off()
            self.stream.add(AnswerDelta(spec.prefill))

    async def add_pin(self, pin: AgentPin) -> None:
        """Stores the version of the turn's next agent, so that any later attempt runs the same one."""
        pins = [*self.pins, pin]
        await self._save_pins(pins)
        self._answer.spec = msgspec.structs.replace(self._answer.spec, pins=pins)

    def set_agent(self, pin: AgentPin, model: str, *, is_handoff: bool) -> None:
        self._agent, self._model = pin.agent, model
        if is_handoff:
            metrics.HANDOFFS.labels(shared_metrics.agent_label(pin.agent, pin.source)).inc()
            self.stream.add(AgentChanged(pin.agent, model))

    def publish(self, event: Delta | MemoryCompacted | HistoryTruncated) -> None:
        self.stream.add(event)
        if isinstance(event, MemoryCompacted):
            self._last.compaction = event
        elif isinstance(event, HistoryTruncated):
            self._last.messages_left_out = max(self._last.messages_left_out, event.messages)
        elif self._accepted_at:
            metrics.FIRST_TOKEN.observe(time.monotonic() - self._accepted_at)
            self._accepted_at = None

    async def start_call(self, call: ModelCall) -> None:
        """Opens the model call's row in the usage ledger. Raises `ApiError` if a quota forbids the call."""
        row = self._billing.row_for(call, self._agent)
        with self._stopper.shielded():
            if not self._billing.take_spare_row(call, row):
                self.recipes.open(row.id, call, self._messages_with_unsaved())
                result = await self._commit(opening=row)
                if result.abort_requested:
                    return
                if result.refusal:
                    if "quota" in result.refusal:
                        shared_metrics.BUDGET_STOPS.labels("turn").inc()
                    raise quota_error_from(result.refusal)
            self._billing.open = call, row
            self._streaming = call if call.purpose == "answer" else None

    async def end_call(self, call: ModelCall, error: ModelError | None) -> None:
        self._close_call("failed" if error else "done")
        if error:
            metrics.MODEL_ERRORS.labels(metric_label(call.model), error.code).inc()
            log.warning("model_call_failed", model=call.model.name, code=error.code)
            await self.commit()
        elif call.ends_the_turn and self._claim.spec.output_schema is None:
            self._last.finish_reason = "max_rounds" if call.reply.tool_calls else call.reply.finish_reason

    def keep_output(self, call: ModelCall, output: Any) -> None:
        self._last.finish_reason, self._last.output = call.reply.finish_reason, clean_json(output)

    def discard_call(self) -> None:
        if call := self._streaming:
            metrics.MODEL_RETRIES.labels(metric_label(call.model)).inc()
            if call.first_token_at or call.continues:
                self.stream.restart()
        self._streaming = self.partial_reply = None

    def retry_call(self) -> None:
        if not (call := self._streaming):
            return
        if not (call.continues or (self._claim.spec.append_only and call.answer)):
            self.discard_call()
            return
        metrics.MODEL_RETRIES.labels(metric_label(call.model)).inc()
        metrics.ANSWERS_CONTINUED.labels("model_error").inc()
        self._streaming, self.partial_reply = None, call.so_far().broken_off()
        # This `reset` discards no text. It logs the interruption, for any attempt that takes over.
        self.stream.restart()

    async def save_summary(self, summary: Summary) -> None:
        save = insert(summaries).values(**vars(summary)).on_conflict_do_nothing()
        with self._stopper.shielded():
            await self.rows.fenced(lambda conn, _: conn.execute(save))

    def add_request(self, message: Message, round_: int) -> None:
        metadata = self._answer.round_metadata(round_, self._pending_reply().joined_at)
        whole_calls = (call for call in message.calls if call.id not in message.broken_calls)
        if children := {call.id: uuid4() for call in whole_calls if call.function in self.delegate_tools}:
            metadata["child_turns"] = children
            self._answer.child_turns |= children
        events = [
            ToolCallStart(
                call.id, call.function, call.arguments, round_, children.get(call.id, msgspec.UNSET)
            )
            for call in message.calls
        ]
        self._unsaved.append(_Unsaved(message, self._answer.row_of(message, metadata=metadata), events))
        self._streaming = self.partial_reply = None

    async def mark_started(self, call: ToolCall) -> None:
        with self._stopper.shielded():
            if not (await self._commit(starting_call=call.id)).abort_requested:
                known = self.call_states.get(call.id, CallState())
                self._answer.call_states[call.id] = replace(known, started=True)

    async def add_result(self, finished: FinishedCall) -> Message:
        if not isinstance(finished.outcome, Write):
            self._unsaved.append(self._result_of(finished, finished.outcome))
            return self._unsaved[-1].message
        with self._stopper.shielded():
            return await self._apply_write(finished, finished.outcome)

    async def commit(self) -> None:
        if self.has_unsaved:
            with self._stopper.shielded():
                await self._commit()

    @asynccontextmanager
    async def announcing_afterwards(self) -> AsyncIterator[None]:
        """Stores the buffered steps before the block, and publishes their events only after it."""
        with self._stopper.shielded():
            if self.has_unsaved:
                stored = await self.rows.record(
                    Step(self._billing.closing, [each.row for each in self._unsaved])
                )
                self._billing.note_committed(stored.is_closed)
            yield
            if self.has_unsaved:
                # A step may be repeated, so this stores no message twice.
                await self._commit()

    async def wait(self, calls: list[WaitingCall]) -> TurnWaiting | None:
        """Releases the turn until the client answers these tool calls. Returns None if it was aborted."""

        async def work(conn: AsyncConnection, turn: LockedTurn) -> TurnWaiting:
            since = await state.wait(conn, turn, calls, len(self._answer.rounds))
            return TurnWaiting(calls, since + timedelta(seconds=self._settings.wait_seconds))

        return await self._release(work, self._claim.spec.parent_id)

    async def await_children(self) -> bool:
        """Releases the turn until its sub-agents end or need an approval. Returns False if it was aborted."""

        async def work(conn: AsyncConnection, turn: LockedTurn) -> bool:
            await state.await_children(conn, turn)
            return True

        return bool(await self._release(work, self._claim.id))

    async def commit_the_rest(self) -> None:
        """Commits all that is left once the agent has stopped. A model call under way counts as aborted."""
        self._close_call("aborted")
        if self.has_unsaved or self._billing.spare_row:
            await self._commit()

    async def end(
        self, failure: Failure | None, memory: Callable[[str], MemoryUse] | None
    ) -> Sequence[Event]:
        """Ends the turn with what the model has said so far as its last message. Returns the last events."""
        self._close_call("failed" if failure else "aborted")
        if self._unsaved or self._billing.spare_row:
            await self._commit()
        if self.child_turns:
            self._answer.childrens_calls = await self.rows.fenced(
                lambda conn, turn: end_children(conn, turn.id)
            )
        last, reply = self._last, self._pending_reply()
        if self._streaming:
            last.message = self._streaming.message(with_calls=False)
        else:
            last.message = Message(
                "assistant", [Reasoning(reply.reasoning), Text(reply.text)], model=self._model
            )
        last.message.agent, last.joined_at = self._agent, reply.joined_at
        last.memory = memory(reply.text) if memory else None
        outcome: Outcome = (
            "aborted" if self._stopper.reason is Stop.ABORT else "failed" if failure else "done"
        )
        recipes = self.recipes.take()
        while True:
            ending, events = plan_ending(self._answer, last, outcome, failure)
            ending.closing, ending.recipes = self._billing.closing, recipes
            ended = await self.rows.end(ending)
            self._billing.note_committed(ended.is_closed)
            if ended.refusal != "aborted":
                break
            outcome = "aborted"
        if ended.refusal:
            raise Fenced
        self.recipes.note_committed(recipes)
        shared_metrics.TURNS.labels(outcome).inc()
        ending.result.notes_changed = ended.notes_changed
        if ended.successor:
            await wake_one(self._context.backends.redis, "turns", str(ended.successor))
        return events

    async def _release(
        self, change: Callable[[AsyncConnection, LockedTurn], Awaitable[T]], parent_id: UUID | None
    ) -> T | None:
        """Takes the turn out of `running`, unless it was aborted, and wakes this parent if it is due."""

        async def work(conn: AsyncConnection, turn: LockedTurn) -> tuple[T | None, UUID | None]:
            if turn.abort_requested:
                return None, None
            return await change(conn, turn), parent_id and await state.wake_parent(conn, parent_id)

        await self.commit_the_rest()
        outcome, woken = await self.rows.fenced(work)
        if woken:
            await wake_one(self._context.backends.redis, "turns", str(woken))
        return outcome

    async def _save_pins(self, pins: list[AgentPin]) -> None:
        spec = turns.c.spec.concat(literal({"pins": pins}, Json))
        save = update(turns).where(turns.c.id == self._claim.id).values(spec=spec)
        await self.rows.fenced(lambda conn, _: conn.execute(save))

    async def _take_over(self, conn: AsyncConnection, turn: LockedTurn) -> None:
        stored = await read_session(conn, turn.session_id)
        self._answer.messages = [message for message, _ in stored]
        self._snapshot.stored = [view for _, view in stored]
        for view in self._snapshot.stored:
            self._answer.child_turns |= msgspec.convert(view.metadata.get("child_turns", {}), dict[str, UUID])
        self._answer.model_calls = await ledger.close_lost_calls(conn, turn.id)
        self._answer.call_states = await read_call_states(conn, turn.id)

    def _close_call(self, status: Outcome) -> None:
        """Buffers the running model call's final usage, if there is such a call, for the next commit."""
        if self._billing.open:
            call, row = self._billing.open
            self.recipes.close(row.id, call, self._messages_with_unsaved())
            self._billing.close(status)

    def _messages_with_unsaved(self) -> list[Message]:
        return [*self.messages, *(each.message for each in self._unsaved)]

    async def _commit(
        self, opening: OpeningCall | None = None, starting_call: str | None = None
    ) -> StepResult:
        """Commits the buffered steps, optionally with the start of a model call or of a tool call."""
        step = Step(
            self._billing.closing,
            [each.row for each in self._unsaved],
            starting_call,
            opening,
            self._billing.spare_row,
        )
        step.recipes = self.recipes.take()
        try:
            result = await self.rows.record(step)
        finally:
            # Messages that Postgres will not take must not keep the turn from ending.
            saved, self._unsaved = self._unsaved, []
        self._billing.spare_row = None
        self._billing.note_committed(result.is_closed)
        if result.is_fenced:
            raise Fenced
        self.recipes.note_committed(step.recipes)
        for each in saved:
            self._announce(each, result.stored_at)
        if result.abort_requested:
            self._stopper.stop(Stop.ABORT)
        return result

    async def _apply_write(self, finished: FinishedCall, write: Write) -> Message:
        """Commits a tool's change to our own database together with its result, so that it happens once."""
        if self.has_unsaved:
            await self._commit()

        async def work(conn: AsyncConnection, turn: LockedTurn) -> tuple[_Unsaved, datetime]:
            # An earlier try may have been committed, and only its reply lost.
            for message, view in await read_session(conn, turn.session_id, skip=len(self.messages)):
                assert message.result
                return self._unsaved_result(finished, message), view.created_at
            try:
                async with conn.begin_nested():
                    outcome = await write.apply(conn)
            except ApiError as refusal:
                outcome = ToolResult(refusal.message, is_error=True)
            result = self._result_of(finished, outcome)
            return result, (await self.rows.record_within(conn, Step(messages=[result.row]))).stored_at

        result, stored_at = await self.rows.fenced(work)
        self._announce(result, stored_at)
        await write.after_commit()
        return result.message

    def _result_of(self, finished: FinishedCall, outcome: ToolResult) -> _Unsaved:
        result = replace(outcome, call_id=finished.call.id, duration_ms=finished.duration_ms)
        images = [result.image] if isinstance(result, ImageResult) else []
        return self._unsaved_result(finished, Message("tool", [result, *images], agent=self._agent))

    def _unsaved_result(self, finished: FinishedCall, message: Message) -> _Unsaved:
        assert message.result
        event = self._answer.result_event(finished.call, message.result)
        return _Unsaved(message, self._answer.row_of(message), [event], finished.label)

    def _announce(self, saved: _Unsaved, stored_at: datetime) -> None:
        self._answer.messages.append(saved.message)
        self._snapshot.add(saved.row, stored_at)
        for event in saved.events:
            self.stream.add(event)
        if result := saved.message.result:
            metrics.TOOL_CALLS.labels(saved.tool_label, "error" if result.is_error else "ok").inc()

    def _pending_reply(self) -> PartialReply:
        """Returns the part of the model's current reply that is published but not stored."""
        return self._streaming.so_far() if self._streaming else self.partial_reply or PartialReply("")

    def _reset(self) -> Reset:
        """Returns a `reset` event with the whole answer so far: stored messages, and text published since."""
        reply = self._pending_reply()
        for message in (each.message for each in self._unsaved if each.message.role == "assistant"):
            reply = PartialReply(message.text, message.reasoning)
        if not (reply.text or reply.reasoning):
            return self._snapshot.reset()
        message = Message("assistant", [Reasoning(reply.reasoning), Text(reply.text)], agent=self._agent)
        message.id, message.model = self._streaming.message_id if self._streaming else message.id, self._model
        row = self._answer.row_of(message, metadata={"joined_at": reply.breaks} if reply.breaks else {})
        return self._snapshot.reset(row)

    def _stop_for(self, verdict: Verdict) -> None:
        self._stopper.stop(Stop.ABORT if verdict == "abort" else Stop.FENCED)
