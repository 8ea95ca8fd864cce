"""Stands in for a turn's recorder in a replay: it keeps the answer in memory, and writes only the ledger."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime

from sqlalchemy import cast, func, literal, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.context_window import Summary
from agent_worker.agent.continuation import PartialReply
from agent_worker.agent.tool_round import FinishedCall
from agent_worker.providers.model import ModelError
from agent_worker.tools.tool import Effect, Tool, Write
from agent_worker.turn.claim import Claim
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.recorder import TurnRecorder
from agent_worker.turn.steps import OpeningCall, Step, StepResult
from agent_worker.turn.stopping import Stopper
from shared.chats import Message, ToolCall, ToolResult
from shared.db.columns import Json
from shared.db.tables import ledger
from shared.errors import ApiError
from shared.events import Event
from shared.ledger import ClosedCall
from shared.replay_lines import ResultOrigin
from shared.settings.named_agents import AgentPin
from shared.turns.calls import CallState, Decision
from shared.turns.handoffs import is_handoff
from shared.turns.spec import TurnSpec

NO_RECORD = "no_recorded_result"


class _NoStream:
    def add(self, event: Event) -> None:
        pass

    def restart(self) -> None:
        pass


class ReplayRecorder(TurnRecorder):
    """Answers tool calls from the old turn's results, and bills model calls to whoever started the replay.

    Its claim is of a turn that has ended, so the fence would refuse any other write of a `TurnRecorder`.
    """

    def __init__(
        self,
        context: WorkerContext,
        claim: Claim,
        stopper: Stopper,
        payer: str,
        records: list[tuple[ToolCall, ToolResult]],
    ) -> None:
        super().__init__(context, claim, stopper)
        self.stream = _NoStream()  # type: ignore[assignment]
        self.partial_reply = PartialReply(claim.spec.prefill) if claim.spec.prefill else None
        # The tools of the agent that has the turn.
        self.tools: Mapping[str, Tool] = {}
        self._payer, self._records, self._unused = payer, records, list(records)

    @property
    def spec(self) -> TurnSpec:
        return self._answer.spec

    @property
    def model_calls(self) -> list[ClosedCall]:
        return self._answer.model_calls

    def last_message(self) -> Message:
        """Returns what the model has said since its last tool call."""
        last = Message.of("assistant", self._pending_reply().text)
        last.agent, last.model = self._agent, self._model
        return last

    def origin_of(self, call: ToolCall) -> ResultOrigin:
        if not any(each.result and each.result.call_id == call.id for each in self.messages):
            return "none"
        return "recorded" if call.id in self.call_states else "live"

    def add_request(self, message: Message, round_: int) -> None:
        """Gives each call its recorded result. Raises `ModelError` if one with an effect has none."""
        super().add_request(message, round_)
        for call in message.calls:
            if (tool := self.tools.get(call.function)) is None or is_handoff(call):
                continue
            if result := self._take_record(call, tool):
                self._answer.call_states[call.id] = CallState(Decision(result=result))
            elif tool.effect is not Effect.NONE:
                why = f"A replay may not run {call.function}, and the old turn has no result for this call."
                raise ModelError(NO_RECORD, why, retryable=False)

    async def _save_pins(self, pins: list[AgentPin]) -> None:
        pass

    async def save_summary(self, summary: Summary) -> None:
        pass

    def _take_record(self, call: ToolCall, tool: Tool) -> ToolResult | None:
        # A read may be repeated, but each call with an effect needs a record of its own.
        for record in [*self._unused, *(self._records if tool.effect is Effect.NONE else ())]:
            if (record[0].function, record[0].arguments) == (call.function, call.arguments):
                self._unused = [each for each in self._unused if each is not record]
                return record[1]
        return None

    async def _apply_write(self, finished: FinishedCall, write: Write) -> Message:
        """Completes a read that checks something in a transaction, and rolls that back."""
        async with self._context.backends.db.transaction() as conn, conn.begin_nested() as savepoint:
            try:
                result = await write.apply(conn)
            except ApiError as refusal:
                result = ToolResult(refusal.message, is_error=True)
            await savepoint.rollback()
        return await self.add_result(replace(finished, outcome=result))

    async def _commit(
        self, opening: OpeningCall | None = None, starting_call: str | None = None
    ) -> StepResult:
        self._answer.messages += [each.message for each in self._unsaved]
        self._unsaved = []
        self.recipes.take()
        step = Step(closing=self._billing.closing, opening=opening)
        result = await self.rows.unfenced(lambda conn: self._bill(conn, step))
        self._billing.note_committed(result.is_closed)
        return result

    async def _bill(self, conn: AsyncConnection, step: Step) -> StepResult:
        """Closes one model call in the ledger and, if the payer's budgets allow it, opens the next."""
        is_closed, refusal = False, None
        if step.closing:
            is_closed = bool(await conn.scalar(select(func.close_call_v1(literal(step.closing, Json)))))
        if opening := step.opening:
            rules = cast(literal(self._context.limit_rules), Json)
            refusal = await conn.scalar(
                select(func.refuse_call_v1(self._payer, opening.model, rules, type_=Json))
            )
            if refusal is None:
                row = asdict(opening) | {"user_id": self._payer, "purpose": "replay"}
                await conn.execute(
                    insert(ledger).values(**row, status="started", estimated=True).on_conflict_do_nothing()
                )
        return StepResult(False, False, is_closed, refusal, datetime.now(UTC))
