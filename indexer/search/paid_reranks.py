"""Puts the calls to a rerank endpoint that has a price into the ledger, and holds them to budgets."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from indexer.embedding.budget import OverBudget, check_budget
from shared.db.engine import Database
from shared.ledger import Call, close_call, open_call
from shared.messages import Outcome, Usage
from shared.notes.search import Hit, Search
from shared.settings import Settings


@dataclass(frozen=True, slots=True)
class PaidReranks:
    db: Database
    settings: Settings
    # It gives back the very list that it was given if the reranker has failed.
    reorder: Callable[[str, list[Hit]], Awaitable[list[Hit]]]

    async def rerank(self, search: Search, hits: list[Hit]) -> list[Hit]:
        """Leaves the hits as they are if the user may not pay for their reordering."""
        price, model = self.settings.rerank_price, self.settings.rerank_model
        if price is None or model is None or len(hits) < 2:
            return await self.reorder(search.query, hits)
        call = Call(
            user_id=search.user_id,
            purpose="rerank",
            model=model,
            prices=None,
            fee=price / 1000,
            estimated_prompt_tokens=0,
        )
        try:
            async with self.db.connection() as conn:
                await check_budget(conn, search.user_id, self.settings, indexing=False)
                await open_call(conn, call)
        except OverBudget:
            return hits
        started = time.monotonic()
        status: Outcome = "aborted"
        try:
            reordered = await self.reorder(search.query, hits)
            status = "failed" if reordered is hits else "done"
            return reordered
        finally:
            elapsed_ms = round((time.monotonic() - started) * 1000)
            charged = replace(call, fee=0) if status == "failed" else call
            async with self.db.connection() as conn:
                await close_call(conn, charged, status, Usage(), response_time_ms=elapsed_ms)
