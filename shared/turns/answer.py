"""The messages of an answer, each with its metadata."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row
from shared.events import ToolCallResult
from shared.ledger import USAGE_SUMS
from shared.messages import Message, ToolCall, Usage
from shared.tree import NewMessage
from shared.turns.lock import LockedTurn

_SPENT = text(f"""
    SELECT round, {USAGE_SUMS}, count(*) FILTER (WHERE purpose = 'answer') AS answer_calls,
        sum(response_time_ms) FILTER (WHERE purpose = 'answer') AS response_time_ms,
        max(first_token_ms) FILTER (WHERE purpose = 'answer') AS first_token_time_ms
    FROM ledger WHERE turn_id = :turn_id GROUP BY ROLLUP (round)
""")


@dataclass(slots=True, kw_only=True)
class Draft:
    """What a model said in one round. The id is made beforehand, so that a commit can be repeated."""

    id: UUID = field(default_factory=uuid4)
    content: str = ""
    reasoning: str | None = None
    provider_state: dict[str, Any] | None = None


@dataclass(slots=True)
class Spent:
    """What the ledger holds for one round, retries and summaries included, or for a whole turn."""

    usage: Usage = field(default_factory=Usage)
    answer_calls: int = 0
    response_time_ms: int | None = None
    first_token_time_ms: int | None = None


async def spent_by_round(conn: AsyncConnection, turn_id: UUID) -> dict[int | None, Spent]:
    """The turn's total is under None."""
    return {
        row.round: Spent(
            from_row(row, Usage), row.answer_calls, row.response_time_ms, row.first_token_time_ms
        )
        for row in (await conn.execute(_SPENT, {"turn_id": turn_id})).all()
    }


def assistant_message(turn: LockedTurn, draft: Draft, spent: Spent | None) -> NewMessage:
    spent = spent or Spent()
    return NewMessage(
        uid=draft.id,
        session_id=turn.session_id,
        turn_id=turn.id,
        role="assistant",
        content=draft.content,
        reasoning=draft.reasoning,
        model_id=turn.model,
        provider_state=draft.provider_state,
        metadata={
            "generation_params": turn.params,
            "token_usage": spent.usage,
            "performance": {
                "response_time_ms": spent.response_time_ms,
                "first_token_time_ms": spent.first_token_time_ms,
            },
            "custom_data": turn.custom_data,
        },
    )


def tool_message(turn: LockedTurn, result: ToolCallResult) -> NewMessage:
    return NewMessage(
        session_id=turn.session_id,
        turn_id=turn.id,
        role="tool",
        content=result.content,
        tool_call_id=result.id,
        sources=result.sources,
        metadata={"is_error": result.is_error, "performance": {"response_time_ms": result.duration_ms}},
    )


def tool_result(call: ToolCall, message: Message) -> ToolCallResult:
    """The event that a tool message was made from."""
    is_error, duration_ms = message.metadata["is_error"], message.metadata["performance"]["response_time_ms"]
    return ToolCallResult(call.id, call.function, message.content, is_error, duration_ms, message.sources)


def tool_results(answer: list[Message]) -> list[ToolCallResult]:
    calls = {call.id: call for message in answer for call in message.tool_calls or ()}
    return [tool_result(calls[each.tool_call_id], each) for each in answer if each.tool_call_id is not None]


def unanswered_calls(answer: list[Message]) -> list[ToolCall]:
    answered = {message.tool_call_id for message in answer}
    return [call for message in answer for call in message.tool_calls or () if call.id not in answered]
