"""The usage ledger. A row is written before a model call and completed after, so a killed call counts too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID, uuid4

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.db.engine import after_commit
from shared.db.rows import Row
from shared.errors import OverLimit
from shared.messages import Outcome, Usage
from shared.settings.agent import Prices

Purpose = Literal["answer", "summary", "embedding"]

_DAY_SECONDS = 24 * 60 * 60

# The columns of `Usage`, summed over rows of the ledger. A sum of floats would depend on their order.
USAGE_SUMS = """
    coalesce(sum(prompt_tokens), 0) AS prompt_tokens,
    coalesce(sum(completion_tokens), 0) AS completion_tokens,
    coalesce(sum(prompt_tokens), 0) + coalesce(sum(completion_tokens), 0) AS total_tokens,
    coalesce(sum(cached_tokens), 0) AS cached_tokens,
    coalesce(sum(reasoning_tokens), 0) AS reasoning_tokens,
    CAST(sum(CAST(cost AS numeric)) AS float8) AS cost,
    coalesce(bool_or(estimated), false) AS estimated
"""
TOKENS_TODAY = """
    SELECT coalesce(sum(prompt_tokens), 0) + coalesce(sum(completion_tokens), 0) FROM ledger
    WHERE user_id = :user_id AND created_at >= date_trunc('day', now(), 'UTC') AND purpose <> 'embedding'
"""

# Takes `opening_values`. The braces are for a FROM and a WHERE that make it conditional.
OPEN_CALL = """
    INSERT INTO ledger (id, user_id, chat_uid, turn_id, round, purpose, model,
        status, prompt_tokens, cost, estimated)
    SELECT :id, :user_id, :chat_uid, :turn_id, :round, :purpose, :model,
        'started', :prompt_tokens, :cost, true
    {} ON CONFLICT (id) DO NOTHING
"""

_OPEN = text(OPEN_CALL.format(""))
_CLOSE = text("""
    UPDATE ledger SET status = :status, cost = :cost, estimated = :estimated,
        prompt_tokens = :prompt_tokens, completion_tokens = :completion_tokens,
        cached_tokens = :cached_tokens, reasoning_tokens = :reasoning_tokens,
        response_time_ms = :response_time_ms, first_token_ms = :first_token_ms
    WHERE id = :id AND status = 'started'
    RETURNING model, prompt_tokens, completion_tokens, cost
""")
_CLOSE_LOST = text("""
    UPDATE ledger SET status = 'lost' WHERE turn_id = :turn_id AND status = 'started'
    RETURNING model, prompt_tokens, completion_tokens, cost
""")


@dataclass(kw_only=True)
class Call:
    user_id: str | None
    purpose: Purpose
    model: str
    prices: Prices | None
    estimated_prompt_tokens: int
    chat_uid: UUID | None = None
    turn_id: UUID | None = None
    round: int | None = None
    id: UUID = field(default_factory=uuid4)


async def open_call(conn: AsyncConnection, call: Call) -> None:
    """Safe to repeat, as is `close_call`."""
    await conn.execute(_OPEN, opening_values(call))


def opening_values(call: Call) -> dict[str, object]:
    estimate = Usage(prompt_tokens=call.estimated_prompt_tokens)
    return vars(call) | {"prompt_tokens": estimate.prompt_tokens, "cost": cost_of(estimate, call.prices)}


async def close_call(
    conn: AsyncConnection,
    call: Call,
    status: Outcome,
    usage: Usage,
    *,
    response_time_ms: int,
    first_token_ms: int | None = None,
) -> None:
    values = {
        "id": call.id,
        "status": status,
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "cached_tokens": usage.cached_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "cost": cost_of(usage, call.prices),
        "estimated": usage.estimated,
        "response_time_ms": response_time_ms,
        "first_token_ms": first_token_ms,
    }
    _count(conn, (await conn.execute(_CLOSE, values)).all())


async def close_lost_calls(conn: AsyncConnection, turn_id: UUID) -> None:
    """The calls that a dead or fenced worker left open keep their estimate."""
    _count(conn, (await conn.execute(_CLOSE_LOST, {"turn_id": turn_id})).all())


def check_daily_tokens(used: int, limit: int) -> None:
    if used >= limit:
        raise OverLimit(
            "token_limit",
            f"You have used your {limit:,} tokens for today. Try again after midnight UTC.",
            setting="ANABRANCH_USER_TOKENS_PER_DAY",
            retry_after=_DAY_SECONDS - int(time.time()) % _DAY_SECONDS,
        )


def cost_of(usage: Usage, prices: Prices | None) -> float | None:
    if prices is None:
        return None
    cached = min(usage.cached_tokens, usage.prompt_tokens)
    cached_price = prices.prompt if prices.cached is None else prices.cached
    fresh = usage.prompt_tokens - cached
    return (fresh * prices.prompt + cached * cached_price + usage.completion_tokens * prices.completion) / 1e6


def _count(conn: AsyncConnection, closed: Sequence[Row]) -> None:
    """A row is closed once, by one process, so the metrics of all replicas add up to the ledger."""

    def count() -> None:
        for model, prompt_tokens, completion_tokens, cost in closed:
            metrics.TOKENS.labels(model, "prompt").inc(prompt_tokens)
            metrics.TOKENS.labels(model, "completion").inc(completion_tokens)
            if cost is not None:
                metrics.COST.labels(model).inc(cost)

    after_commit(conn, count)
