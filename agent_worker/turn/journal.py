"""An attempt's reads and writes. Each write is fenced, outlasts an outage, and is safe to repeat."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sqlalchemy import text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.history import History
from agent_worker.agent.memory import Shown, budget_for
from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.steps import Summarised, ToolFinished
from agent_worker.model.protocol import Model
from agent_worker.tools.tool import Tool, ToolResult, Write
from agent_worker.turn.leases import Claim, hand_over
from agent_worker.turn.recall import recall
from shared import ledger
from shared.backends import Backends
from shared.background import outlasting_outages
from shared.db.tables import summaries
from shared.errors import Refusal
from shared.events import LastEvent, ToolCallResult
from shared.messages import Message, Outcome
from shared.tree import NewMessage, append, read_session
from shared.turns.answer import Draft, assistant_message, spent_by_round, tool_message
from shared.turns.end import Ending, end_turn
from shared.turns.lock import LockedTurn, lock_live_turn

T = TypeVar("T")
Work = Callable[[AsyncConnection, LockedTurn], Awaitable[T]]

_OPEN_CALL = text(f"""
    WITH state AS (
        SELECT abort_requested_at IS NOT NULL AS abort_requested, ({ledger.TOKENS_TODAY}) AS tokens_today
        FROM turns WHERE id = :turn_id AND attempt = :attempt AND status = 'running'
    ), opened AS (
        {ledger.OPEN_CALL.format("FROM state WHERE NOT abort_requested AND tokens_today < :tokens_per_day")}
    )
    SELECT * FROM state
""")


class Fenced(Exception):
    """The turn has ended, or belongs to a later attempt."""


class AbortRequested(Exception):
    pass


class Journal:
    def __init__(self, backends: Backends, claim: Claim) -> None:
        self._db = backends.db
        self._settings = backends.settings
        self._claim = claim

    async def recall(self, system: str, model: Model, budget: int, tools: dict[str, Tool]) -> History:
        key = self._summary_budget(model)
        return await self._alone(
            lambda conn: recall(conn, self._claim, system, model, tools, budget=budget, summary_budget=key)
        )

    async def take_over(self) -> list[Message]:
        """Gives what earlier attempts stored."""

        async def work(conn: AsyncConnection, turn: LockedTurn) -> list[Message]:
            await ledger.close_lost_calls(conn, turn.id)
            return await read_session(conn, turn.session_id)

        return await self._fenced(work)

    async def open_call(self, call: ledger.Call) -> None:
        limit = self._settings.user_tokens_per_day
        values = ledger.opening_values(call) | {"attempt": self._claim.attempt, "tokens_per_day": limit}
        state = (await self._alone(lambda conn: conn.execute(_OPEN_CALL, values))).first()
        if state is None:
            raise Fenced
        if state.abort_requested:
            raise AbortRequested
        ledger.check_daily_tokens(state.tokens_today, limit)

    async def close_call(self, row: ledger.Call, call: ModelCall, outcome: Outcome) -> None:
        def since_start(moment: float) -> int:
            return round((moment - call.started_at) * 1000)

        usage, response_time_ms = call.usage(), since_start(time.monotonic())
        first_token_ms = since_start(call.first_token_at) if call.first_token_at else None
        await self._alone(
            lambda conn: ledger.close_call(
                conn, row, outcome, usage, response_time_ms=response_time_ms, first_token_ms=first_token_ms
            )
        )

    async def save_summary(self, step: Summarised, model: Model) -> None:
        save = insert(summaries).values(
            message_id=step.up_to_message,
            budget=self._summary_budget(model),
            forced_by=step.forced_by,
            content=step.summary,
        )
        await self._fenced(lambda conn, _: conn.execute(save.on_conflict_do_nothing()))

    async def save_tool_request(self, draft: Draft, call: ModelCall, shown: Shown, place: int) -> Message:
        async def compose(conn: AsyncConnection, turn: LockedTurn) -> NewMessage:
            message = assistant_message(turn, draft, (await spent_by_round(conn, turn.id)).get(call.round))
            message.tool_calls = call.reply.tool_calls
            # Stored, since an attempt that takes over cannot tell what this one left out.
            if shown["results"]:
                message.metadata["shown"] = shown
            if call.reply.broken_calls:
                message.metadata["broken_calls"] = call.reply.broken_calls
            return message

        return await self._append_once(place, compose)

    async def save_tool_result(self, step: ToolFinished, place: int) -> Message:
        call, outcome = step.call, step.outcome

        async def compose(conn: AsyncConnection, turn: LockedTurn) -> NewMessage:
            result = await _applied(conn, outcome) if isinstance(outcome, Write) else outcome
            event = ToolCallResult(
                call.id, call.function, result.content, result.is_error, step.duration_ms, result.sources
            )
            return tool_message(turn, event)

        message = await self._append_once(place, compose)
        if isinstance(outcome, Write):
            await outcome.after_commit()
        return message

    async def end(self, stored: list[Message], ending: Ending) -> list[ToolCallResult | LastEvent]:
        return await self._fenced(lambda conn, turn: end_turn(conn, turn, stored, ending))

    async def hand_over(self) -> None:
        await self._alone(lambda conn: hand_over(conn, self._claim))

    def _summary_budget(self, model: Model) -> int:
        """Summaries are filed under a budget that leaves out the prompt, so they outlast its changes."""
        return budget_for(model.settings, self._settings.memory_tokens)

    async def _append_once(self, place: int, compose: Work[NewMessage]) -> Message:
        """If the answer has a message at that place, an earlier try was committed and only its reply lost."""

        async def work(conn: AsyncConnection, turn: LockedTurn) -> Message:
            if not (stored := await read_session(conn, turn.session_id, skip=place)):
                await append(conn, turn.chat_id, await compose(conn, turn))
                stored = await read_session(conn, turn.session_id, skip=place)
            return stored[0]

        return await self._fenced(work)

    async def _alone(self, work: Callable[[AsyncConnection], Awaitable[T]]) -> T:
        async def once() -> T:
            async with self._db.connection() as conn:
                return await work(conn)

        return await outlasting_outages(once, self._settings.turn_seconds)

    async def _fenced(self, work: Work[T]) -> T:
        async def once() -> T:
            async with self._db.transaction() as conn:
                turn = await lock_live_turn(conn, self._claim.id)
                if turn is None or (turn.attempt, turn.status) != (self._claim.attempt, "running"):
                    raise Fenced
                return await work(conn, turn)

        return await outlasting_outages(once, self._settings.turn_seconds)


async def _applied(conn: AsyncConnection, write: Write) -> ToolResult:
    try:
        async with conn.begin_nested():
            return await write.apply(conn)
    except Refusal as refusal:
        return ToolResult(refusal.message, is_error=True)
