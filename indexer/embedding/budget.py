"""Holds the requests to an embeddings endpoint to the budgets of those whom they are made for."""

from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.limits.quotas import read_spent_budget, rules_json
from shared.settings import Settings

# Indexing stops short of a budget. Otherwise a large import would take all of it each day, and leave no turn.
_INDEXING_SHARE = 0.8


class OverBudget(Exception):
    """The owner of a text may not pay for its embedding now."""

    def __init__(self, until: datetime) -> None:
        super().__init__()
        self.until = until


async def check_budget(conn: AsyncConnection, owner: str, settings: Settings, *, indexing: bool) -> None:
    if spent := await read_spent_budget(
        conn, owner, rules_json(settings), _INDEXING_SHARE if indexing else 1
    ):
        metrics.BUDGET_STOPS.labels("indexing" if indexing else "search").inc()
        raise OverBudget(spent.resets_at or spent.read_at)
