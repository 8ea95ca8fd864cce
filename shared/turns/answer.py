"""Stores a turn's answer. Whoever ends the turn, each call gets a result and the answer a last message."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from msgspec import structs
from sqlalchemy import bindparam, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import Row, from_row
from shared.db.tables import call_states, chat_messages, chats, ledger
from shared.events import LastEvent, MemoryCompacted, ToolCallResult, last_event
from shared.ledger import USAGE_COLUMNS, close_lost_calls
from shared.messages import CallResult, Failure, MemoryUse, Message, Outcome, ToolCall, TurnResult, Usage
from shared.messages.columns import from_columns
from shared.messages.parts import answered_calls, open_calls
from shared.notes.changes import count_changed_notes
from shared.tree import append, read_session
from shared.turns import state
from shared.turns.calls import CallState
from shared.turns.handoffs import spec_behind
from shared.turns.state import LockedTurn

_INTERRUPTED = "The turn ended before this call did. Its outcome is unknown."
_NEVER_RUN = "The turn ended while this call waited. It was not run."

_IS_ANSWER = ledger.c.purpose == "answer"
_SPENT = (
    select(ledger.c.round, *USAGE_COLUMNS)
    .add_columns(
        func.count().filter(_IS_ANSWER).label("answer_calls"),
        func.sum(ledger.c.response_time_ms).filter(_IS_ANSWER).label("response_time_ms"),
        func.max(ledger.c.first_token_ms).filter(_IS_ANSWER).label("first_token_time_ms"),
    )
    .where(ledger.c.turn_id == bindparam("turn_id"))
    .group_by(func.rollup(ledger.c.round))
)
_REMEMBER = update(chats).where(chats.c.id == bindparam("chat_id"))


@dataclass(slots=True, kw_only=True)
class Ending:
    """What is known as a turn ends. With no failure the turn is done, unless an abort was asked for."""

    failure: Failure | None = None
    last: Message = field(default_factory=lambda: Message("assistant", []))
    finish_reason: str | None = None
    output: Any = None
    memory: MemoryUse | None = None
    compaction: MemoryCompacted | None = None
    messages_left_out: int = 0
    # The offsets in the last message's text at which it broke off and was continued.
    joined_at: Sequence[int] = ()


async def add_request(
    conn: AsyncConnection, turn: LockedTurn, message: Message, round_: int, joined_at: Sequence[int]
) -> None:
    """Stores the message in which the model asks for tools."""
    metadata = _metadata(turn, (await _spent(conn, turn)).get(round_), joined_at)
    await add_message(conn, turn, message, metadata=metadata)


async def add_message(conn: AsyncConnection, turn: LockedTurn, message: Message, **columns: Any) -> int:
    return await append(conn, turn.chat_id, [message], session_id=turn.session_id, turn_id=turn.id, **columns)


async def end_by_force(conn: AsyncConnection, turn: LockedTurn, failure: Failure | None = None) -> None:
    """Ends a turn for anyone but its worker. What the worker had not stored is lost."""
    if turn.status == "held":
        await state.end(conn, turn, "aborted", None, state.empty_result(), None)
        return
    await close_lost_calls(conn, turn.id)
    stored = [message for message, _ in await read_session(conn, turn.session_id)]
    await end_turn(conn, turn, stored, Ending(failure=failure))


async def end_turn(
    conn: AsyncConnection, turn: LockedTurn, stored: list[Message], ending: Ending
) -> list[ToolCallResult | LastEvent]:
    """Completes the answer that is `stored` so far. Gives the events to announce after the commit."""
    failure = None if turn.abort_requested else ending.failure
    outcome: Outcome = "aborted" if turn.abort_requested else "failed" if failure else "done"
    remembered = outcome == "done" or (outcome == "aborted" and turn.keep)

    last_round_by = next((each for each in reversed(stored) if each.role == "assistant"), None)
    last = ending.last
    last.agent = last.agent or (last_round_by and last_round_by.agent) or turn.spec.agent
    last.model = last.model or (last_round_by and last_round_by.model) or turn.spec.model
    interrupted = await _close_open_calls(conn, turn, stored, last.agent)
    results = [result for _, result in answered_calls(stored) + interrupted]
    said = [message.text for message in stored if message.role == "assistant"]
    spent = await _spent(conn, turn)
    last_round = spent.get(len(said) + 1)
    result = TurnResult(
        answer="".join(said) + last.text,
        message_id=last.id,
        finish_reason=ending.finish_reason if outcome == "done" else "error" if failure else "aborted",
        rounds=len(said) + bool(last_round and last_round.answer_calls),
        tool_calls=len(results),
        usage=from_row(spent[None], Usage),
        sources=list(dict.fromkeys(source for each in results for source in each.sources)),
        memory=ending.memory,
        messages_left_out=ending.messages_left_out,
        output=ending.output if outcome == "done" else None,
        notes_changed=await count_changed_notes(conn, turn.id) if results else 0,
    )
    metadata = _metadata(turn, last_round, ending.joined_at) | {
        "finish_reason": result.finish_reason,
        "tool_stats": {
            "total_calls": len(results),
            "successful_calls": sum(not each.is_error for each in results),
            "execution_time_ms": sum(each.duration_ms for each in results),
        },
    }
    if ending.compaction:
        metadata["compaction"] = structs.asdict(ending.compaction)
    if ending.messages_left_out:
        metadata["messages_left_out"] = ending.messages_left_out
    answer_id = await add_message(
        conn,
        turn,
        last,
        metadata=metadata,
        sources=result.sources,
        error=failure,
    )
    if outcome != "done":
        whole_answer = update(chat_messages).where(chat_messages.c.session_id == turn.session_id)
        await conn.execute(whole_answer.values(status=outcome, rolled_back=not remembered))
    if remembered and ending.memory:
        await conn.execute(_REMEMBER, {"chat_id": turn.chat_id, "memory": ending.memory})
    if next_held := await state.end(conn, turn, outcome, answer_id, result, failure):
        await _start_held(conn, turn, next_held, last)
    return [*(ToolCallResult.of(*pair) for pair in interrupted), last_event(outcome, result, failure)]


async def read_call_states(conn: AsyncConnection, turn_id: UUID) -> dict[str, CallState]:
    rows = await conn.execute(select(call_states).where(call_states.c.turn_id == turn_id))
    return {row.call_id: from_row(row, CallState) for row in rows}


async def _close_open_calls(
    conn: AsyncConnection, turn: LockedTurn, stored: list[Message], agent: str
) -> list[tuple[ToolCall, CallResult]]:
    """Gives each call that has no result one that says so."""
    closed = []
    states = await read_call_states(conn, turn.id) if open_calls(stored) else {}
    never_run = {call.id for call in turn.waiting_for or ()}
    never_run |= {call_id for call_id, known in states.items() if not known.started}
    for call in open_calls(stored):
        decision = states[call.id].decision if call.id in states else None
        if decision and decision.result is not None:
            result = CallResult(call.id, decision.result, decision.is_error)
        elif call.id in never_run:
            result = CallResult(call.id, _NEVER_RUN, is_error=True, was_run=False)
        else:
            result = CallResult(call.id, _INTERRUPTED, is_error=True)
        await add_message(conn, turn, Message("tool", [result], agent=agent))
        closed.append((call, result))
    return closed


async def _start_held(conn: AsyncConnection, ended: LockedTurn, turn_id: UUID, last: Message) -> None:
    """Puts a held turn's question below the answer that has just ended, and queues the turn."""
    turn = await state.lock_live_turn(conn, turn_id)
    assert turn and turn.held_question
    turn.spec = spec_behind(turn.spec, ended.spec, last)
    question, metadata = from_columns(turn.held_question), {"custom_data": turn.spec.custom_data}
    await state.release(conn, turn, await append(conn, turn.chat_id, [question], metadata=metadata))
    ended.successor = turn.id


async def _spent(conn: AsyncConnection, turn: LockedTurn) -> dict[int | None, Row]:
    """Sums the ledger by round, retries and summaries included. The turn's total is under None."""
    return {row.round: row for row in await conn.execute(_SPENT, {"turn_id": turn.id})}


def _metadata(turn: LockedTurn, spent: Row | None, joined_at: Sequence[int]) -> dict[str, Any]:
    joins = {"joined_at": joined_at} if joined_at else {}
    return joins | {
        "generation_params": turn.spec.params,
        "token_usage": from_row(spent, Usage) if spent else Usage(),
        "performance": {
            "response_time_ms": spent and spent.response_time_ms,
            "first_token_time_ms": spent and spent.first_token_time_ms,
        },
        "custom_data": turn.spec.custom_data,
    }
