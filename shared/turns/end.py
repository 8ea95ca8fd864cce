"""Ending a turn. Whoever ends it, it gets a last assistant message and a result for each tool call."""

from dataclasses import dataclass, field

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.db.engine import after_commit
from shared.db.rows import to_json, to_json_or_null
from shared.events import LastEvent, ToolCallResult, last_event
from shared.ledger import close_lost_calls
from shared.messages import Failure, MemoryUse, Message, Outcome, TurnResult
from shared.tree import append, read_session
from shared.turns.answer import (
    Draft,
    assistant_message,
    spent_by_round,
    tool_message,
    tool_results,
    unanswered_calls,
)
from shared.turns.lock import LockedTurn

_INTERRUPTED = "The turn ended before this call did. Its outcome is unknown."

_MARK = text(
    "UPDATE chat_messages SET status = :status, rolled_back = :rolled_back WHERE session_id = :session_id"
)
_END = text("""
    WITH chat AS (UPDATE chats SET memory = :memory WHERE id = :chat_id AND :remembered)
    UPDATE turns SET status = :status, result = :result, error = :error, answer_id = :answer_id,
        ended_at = now(), lease_until = NULL
    WHERE id = :id
""")


@dataclass(slots=True, kw_only=True)
class Ending:
    """What the ender knows. With no failure the turn is done, unless an abort was asked for."""

    failure: Failure | None = None
    draft: Draft = field(default_factory=Draft)
    finish_reason: str | None = None
    memory: MemoryUse | None = None


async def end_by_force(conn: AsyncConnection, turn: LockedTurn, failure: Failure | None = None) -> None:
    """For anyone but the turn's worker. What that had not stored is lost."""
    await close_lost_calls(conn, turn.id)
    await end_turn(conn, turn, await read_session(conn, turn.session_id), Ending(failure=failure))


async def end_turn(
    conn: AsyncConnection, turn: LockedTurn, earlier: list[Message], ending: Ending
) -> list[ToolCallResult | LastEvent]:
    """`earlier` is the answer as it is stored. Gives the events to announce after the commit."""
    failure = None if turn.abort_requested else ending.failure
    outcome: Outcome = "aborted" if turn.abort_requested else "failed" if failure else "done"
    remembered = outcome == "done" or (outcome == "aborted" and turn.keep)

    interrupted = [
        ToolCallResult(call.id, call.function, _INTERRUPTED, is_error=True, duration_ms=0, sources=[])
        for call in unanswered_calls(earlier)
    ]
    for each in interrupted:
        await append(conn, turn.chat_id, tool_message(turn, each))

    said = [message.content for message in earlier if message.role == "assistant"]
    results = tool_results(earlier) + interrupted
    spent = await spent_by_round(conn, turn.id)
    last_round = spent.get(len(said) + 1)
    last = assistant_message(turn, ending.draft, last_round)
    last.error = failure
    finish_reason = ending.finish_reason if outcome == "done" else "error" if failure else "aborted"
    last.metadata["finish_reason"] = finish_reason
    last.sources = list(dict.fromkeys(source for each in results for source in each.sources))
    last.metadata["tool_stats"] = {
        "total_calls": len(results),
        "successful_calls": sum(not each.is_error for each in results),
        "execution_time_ms": sum(each.duration_ms for each in results),
    }
    answer_id = await append(conn, turn.chat_id, last)
    if outcome != "done":
        await conn.execute(
            _MARK, {"session_id": turn.session_id, "status": outcome, "rolled_back": not remembered}
        )

    result = TurnResult(
        answer="".join(said) + last.content,
        message_id=last.uid,
        finish_reason=finish_reason,
        rounds=len(said) + bool(last_round and last_round.answer_calls),
        tool_calls=len(results),
        usage=spent[None].usage,
        sources=last.sources,
        memory=ending.memory,
    )
    values = {
        "id": turn.id,
        "chat_id": turn.chat_id,
        "status": outcome,
        "answer_id": answer_id,
        "result": to_json(result),
        "error": to_json_or_null(failure),
        "memory": to_json_or_null(ending.memory),
        "remembered": remembered and ending.memory is not None,
    }
    await conn.execute(_END, values)
    after_commit(conn, metrics.TURNS.labels(outcome).inc)
    return [*interrupted, last_event(outcome, result, failure)]
