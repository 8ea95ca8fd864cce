"""The usage ledger. A row is written before a model call and completed after, so a killed call counts too."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any, Literal
from uuid import UUID, uuid4

from sqlalchemy import ColumnElement, Double, Numeric, Select, bindparam, delete, false, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.db.engine import after_commit
from shared.db.rows import Row
from shared.db.tables import ledger
from shared.limits.spending import count_calls
from shared.messages import Outcome, Usage
from shared.settings.agent import Prices

Purpose = Literal["answer", "summary", "embedding", "rerank"]

_prompt = func.coalesce(func.sum(ledger.c.prompt_tokens), 0)
_completion = func.coalesce(func.sum(ledger.c.completion_tokens), 0)

# The fields of `Usage`, summed over rows of the ledger.
USAGE_COLUMNS = (
    _prompt.label("prompt_tokens"),
    _completion.label("completion_tokens"),
    (_prompt + _completion).label("total_tokens"),
    func.coalesce(func.sum(ledger.c.cached_tokens), 0).label("cached_tokens"),
    func.coalesce(func.sum(ledger.c.cache_write_tokens), 0).label("cache_write_tokens"),
    func.coalesce(func.sum(ledger.c.reasoning_tokens), 0).label("reasoning_tokens"),
    # A sum of floats would depend on their order.
    func.sum(ledger.c.cost.cast(Numeric)).cast(Double).label("cost"),
    func.coalesce(func.bool_or(ledger.c.estimated), false()).label("estimated"),
)

_SET_AT_CLOSE = ledger.c[
    "status",
    "prompt_tokens",
    "completion_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "cost",
    "estimated",
    "response_time_ms",
    "first_token_ms",
]


def _closing(which: ColumnElement[bool], values: dict[str, Any]) -> Select[*tuple[Any, ...]]:
    """Makes one statement that closes open rows and adds them to the counters, so the two never differ."""
    billed = ledger.c["org", "agent", "model", "prompt_tokens", "completion_tokens", "cost"]
    change = update(ledger).where(ledger.c.status == "started", which).values(values)
    closed = change.returning(*billed, ledger.c.user_id, ledger.c.created_at).cte("closed")
    return select(*(closed.c[each.name] for each in billed)).add_cte(count_calls(closed).cte("counted"))


_CLOSE_ONE = _closing(
    ledger.c.id == bindparam("key"),
    {each.name: bindparam(f"new_{each.name}") for each in _SET_AT_CLOSE},
)
_CLOSE_ALL_OF_TURN = _closing(ledger.c.turn_id == bindparam("key"), {"status": "lost"})
_CLOSE_ABANDONED = _closing(
    ledger.c.turn_id.is_(None)
    & ledger.c.created_at.between(func.now() - timedelta(days=1), func.now() - timedelta(minutes=10)),
    {"status": "lost"},
)


@dataclass(kw_only=True)
class Call:
    user_id: str | None
    purpose: Purpose
    model: str
    prices: Prices | None
    # The cost of a call that is not priced by its tokens.
    fee: float | None = None
    estimated_prompt_tokens: int
    chat_uid: UUID | None = None
    turn_id: UUID | None = None
    round: int | None = None
    agent: str | None = None
    id: UUID = field(default_factory=uuid4)

    def cost(self, usage: Usage) -> float | None:
        return cost_of(usage, self.prices) if self.fee is None else self.fee


async def open_call(conn: AsyncConnection, call: Call) -> None:
    """Opens the row of a call outside a turn. It is safe to repeat, as is `close_call`."""
    estimate = Usage(prompt_tokens=call.estimated_prompt_tokens)
    row = insert(ledger).values(id=call.id, user_id=call.user_id, purpose=call.purpose, model=call.model)
    row = row.values(
        status="started",
        prompt_tokens=estimate.prompt_tokens,
        cost=call.cost(estimate),
        estimated=True,
    )
    await conn.execute(row.on_conflict_do_nothing())


async def close_call(
    conn: AsyncConnection,
    call: Call,
    status: Outcome,
    usage: Usage,
    *,
    response_time_ms: int | None,
    first_token_ms: int | None = None,
) -> None:
    times = {"response_time_ms": response_time_ms, "first_token_ms": first_token_ms}
    values = asdict(usage) | times | {"status": status, "cost": call.cost(usage)}
    arguments = {"key": call.id} | {f"new_{each.name}": values[each.name] for each in _SET_AT_CLOSE}
    _count(conn, (await conn.execute(_CLOSE_ONE, arguments)).all())


async def close_lost_calls(conn: AsyncConnection, turn_id: UUID) -> None:
    """Closes the rows that a dead or fenced worker left open. They keep their estimate."""
    _count(conn, (await conn.execute(_CLOSE_ALL_OF_TURN, {"key": turn_id})).all())


async def close_abandoned_calls(conn: AsyncConnection) -> None:
    """Does the same for the last day's calls outside a turn, which an indexer leaves open when it dies."""
    _count(conn, (await conn.execute(_CLOSE_ABANDONED)).all())


async def withdraw_call(conn: AsyncConnection, call_id: UUID) -> None:
    """Removes the open row of a call that is not made after all."""
    await conn.execute(delete(ledger).where(ledger.c.id == call_id, ledger.c.status == "started"))


def cost_of(usage: Usage, prices: Prices | None) -> float | None:
    if prices is None:
        return None
    read = min(usage.cached_tokens, usage.prompt_tokens)
    written = min(usage.cache_write_tokens, usage.prompt_tokens - read)
    return (
        (usage.prompt_tokens - read - written) * prices.prompt
        + read * (prices.prompt if prices.cached is None else prices.cached)
        + written * (prices.prompt if prices.cache_write is None else prices.cache_write)
        + usage.completion_tokens * prices.completion
    ) / 1e6


def _count(conn: AsyncConnection, closed: Sequence[Row]) -> None:
    """A row is closed once, by one process, so the metrics of all replicas add up to the ledger."""

    def count() -> None:
        for org, agent, model, prompt_tokens, completion_tokens, cost in closed:
            metrics.TOKENS.labels(model, "prompt").inc(prompt_tokens)
            metrics.TOKENS.labels(model, "completion").inc(completion_tokens)
            org_label, agent_label = metrics.org_label(org), agent or metrics.NO_LABEL
            metrics.ORG_TOKENS.labels(org_label).inc(prompt_tokens + completion_tokens)
            metrics.AGENT_TOKENS.labels(agent_label).inc(prompt_tokens + completion_tokens)
            if cost is not None:
                metrics.COST.labels(model).inc(cost)
                metrics.ORG_COST.labels(org_label).inc(cost)
                metrics.AGENT_COST.labels(agent_label).inc(cost)

    after_commit(conn, count)
