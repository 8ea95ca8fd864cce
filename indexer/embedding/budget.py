"""Checks a user's budget before a paid embedding or reranking request is made for them."""

from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.limits.quotas import read_spent_budget, rules_json
from shared.settings import Settings

# Indexing may use only this share of a budget, so that a large import leaves some for the user's turns.
_INDEXING_SHARE = 0.8


class OverBudget(Exception):
    """The budget of the user who would pay for this request is used up until `until`."""

    def __init__(self, until: datetime) -> None:
        super().__init__()
        self.until = until


async def check_budget(conn: AsyncConnection, owner: str, settings: Settings, *, indexing: bool) -> None:
    if spent := await read_spent_budget(
        conn, owner, rules_json(settings), _INDEXING_SHARE if indexing else 1
    ):
        metrics.BUDGET_STOPS.labels("indexing" if indexing else "search").inc()
        raise OverBudget(spent.resets_at or spent.read_at)
