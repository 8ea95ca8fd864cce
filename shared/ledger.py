"""The usage ledger. A row is written before a model call and completed after, so a killed call counts too."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID, uuid4

import msgspec
from sqlalchemy import ColumnElement, Double, Numeric, false, func, literal, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.chats import Outcome, Usage
from shared.db.columns import Json
from shared.db.engine import after_commit
from shared.db.rows import Row
from shared.db.tables import ledger, turns
from shared.owners import org_of
from shared.settings.agent import Prices
from shared.settings.named_agents import AgentSource

Purpose = Literal["answer", "summary", "embedding", "rerank", "replay"]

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

_IS_ABANDONED = ledger.c.turn_id.is_(None) & ledger.c.created_at.between(
    func.now() - timedelta(days=1), func.now() - timedelta(minutes=10)
)


@dataclass(slots=True, kw_only=True)
class ClosedCall:
    """A finished model call, with the values that complete its row in the usage ledger."""

    id: UUID
    user_id: str | None
    purpose: Purpose
    model: str
    own_model: bool = False
    agent: str | None = None
    agent_source: AgentSource | None = None
    round: int | None = None
    # `lost` is for a call whose process died. It keeps the estimate that its row was opened with.
    status: Outcome | Literal["lost"]
    usage: Usage
    response_time_ms: int | None = None
    first_token_ms: int | None = None

    def add_to_metrics(self) -> None:
        """Counts the call's tokens and cost. Only the process that closed its ledger row may call this."""
        usage, model = self.usage, metrics.OWN_MODELS if self.own_model else self.model
        metrics.TOKENS.labels(model, "prompt").inc(usage.prompt_tokens)
        metrics.TOKENS.labels(model, "completion").inc(usage.completion_tokens)
        org = metrics.org_label(org_of(self.user_id or ""))
        agent = metrics.agent_label(self.agent, self.agent_source)
        metrics.ORG_TOKENS.labels(org).inc(usage.prompt_tokens + usage.completion_tokens)
        metrics.AGENT_TOKENS.labels(agent).inc(usage.prompt_tokens + usage.completion_tokens)
        # An organisation's own model costs the operator nothing, and its prices are the tenant's word.
        if usage.cost is not None and not self.own_model:
            metrics.COST.labels(self.model).inc(usage.cost)
            metrics.ORG_COST.labels(org).inc(usage.cost)
            metrics.AGENT_COST.labels(agent).inc(usage.cost)


@dataclass(kw_only=True)
class ProviderCall:
    """A call to a provider outside a turn, such as one for embeddings."""

    user_id: str | None
    purpose: Purpose
    model: str
    prices: Prices | None
    # The cost of a call that is not priced by its tokens.
    fee: float | None = None
    estimated_prompt_tokens: int
    id: UUID = field(default_factory=uuid4)

    def cost(self, usage: Usage) -> float | None:
        return cost_of(usage, self.prices) if self.fee is None else self.fee


async def open_call(conn: AsyncConnection, call: ProviderCall) -> None:
    """Inserts the ledger row for a provider call outside a turn. It is idempotent, as is `close_call`."""
    estimate = Usage(prompt_tokens=call.estimated_prompt_tokens)
    row = insert(ledger).values(id=call.id, user_id=call.user_id, purpose=call.purpose, model=call.model)
    row = row.values(status="started", prompt_tokens=estimate.prompt_tokens, cost=call.cost(estimate))
    await conn.execute(row.values(estimated=True).on_conflict_do_nothing())


async def close_call(
    conn: AsyncConnection, call: ProviderCall, status: Outcome, usage: Usage, *, response_time_ms: int | None
) -> None:
    closed = ClosedCall(
        id=call.id,
        user_id=call.user_id,
        purpose=call.purpose,
        model=call.model,
        status=status,
        usage=replace(usage, cost=call.cost(usage)),
        response_time_ms=response_time_ms,
    )
    await _close(conn, closed)


async def close_lost_calls(conn: AsyncConnection, turn_id: UUID) -> list[ClosedCall]:
    """Closes the ledger rows that a turn's earlier workers left open. Returns all its model calls."""
    return await _close_as_lost(conn, ledger.c.turn_id == turn_id)


async def read_turn_calls(conn: AsyncConnection, turn_id: UUID) -> list[ClosedCall]:
    """Returns the model calls of a turn that has ended, oldest first."""
    rows = await conn.execute(select(ledger).filter_by(turn_id=turn_id).order_by(ledger.c.created_at))
    return list(map(_call_from, rows))


async def read_childrens_calls(conn: AsyncConnection, parent_id: UUID) -> list[ClosedCall]:
    """Returns the model calls of a turn's sub-agents, which have ended."""
    children = select(turns.c.id).where(turns.c.parent_id == parent_id)
    return list(map(_call_from, await conn.execute(select(ledger).where(ledger.c.turn_id.in_(children)))))


async def close_abandoned_calls(conn: AsyncConnection) -> None:
    """Marks as lost the last day's ledger rows that a crashed indexer or an interrupted replay left open."""
    await _close_as_lost(conn, _IS_ABANDONED & (ledger.c.status == "started"))


def total_usage(calls: Sequence[ClosedCall]) -> Usage:
    """Sums the calls' usage. The cost is None if none of them has one."""
    usages = [call.usage for call in calls]
    # As decimals, since a sum of floats would depend on their order.
    costs = [Decimal(f"{each.cost:.15g}") for each in usages if each.cost is not None]
    prompt, completion = sum(u.prompt_tokens for u in usages), sum(u.completion_tokens for u in usages)
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=prompt + completion,
        cached_tokens=sum(each.cached_tokens for each in usages),
        cache_write_tokens=sum(each.cache_write_tokens for each in usages),
        reasoning_tokens=sum(each.reasoning_tokens for each in usages),
        cost=float(sum(costs)) if costs else None,
        estimated=any(each.estimated for each in usages),
    )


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


async def _close_as_lost(conn: AsyncConnection, which: ColumnElement[bool]) -> list[ClosedCall]:
    """Marks the open ledger rows among `which` as lost. Returns all the matching rows."""
    calls = []
    # The lock waits for a fenced worker that is closing its own row, with the provider's counts.
    for row in await conn.execute(
        select(ledger).where(which).order_by(ledger.c.created_at).with_for_update()
    ):
        calls.append(call := _call_from(row))
        if row.status == "started":
            await _close(conn, call)
    return calls


def _call_from(row: Row) -> ClosedCall:
    columns = {str(name): value for name, value in row._asdict().items()}
    more = {"usage": columns, "status": "lost" if row.status == "started" else row.status}
    return msgspec.convert(columns | more, ClosedCall)


async def _close(conn: AsyncConnection, call: ClosedCall) -> None:
    if await conn.scalar(select(func.close_call_v1(literal(call, Json)))):
        after_commit(conn, call.add_to_metrics)
