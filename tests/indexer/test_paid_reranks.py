"""A rerank endpoint that has a price is billed for, and held to budgets."""

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.gateway.notes.helpers import add_indexer, found, indexed
from tests.support.counters import COUNTERS_THAT_DIFFER


async def test_reranks_are_billed_unless_they_fail_and_stop_at_a_budget(new_notes_stack):
    statuses = [500, 200, 200, 200]

    async def prefer_the_last(_request):
        results = [{"index": place, "relevance_score": place} for place in range(2)]
        return web.json_response({"results": results}, status=statuses.pop(0))

    app = web.Application()
    app.router.add_post("/rerank", prefer_the_last)
    async with TestServer(app) as server:
        stack = await new_notes_stack(
            rerank_url=str(server.make_url("/")),
            rerank_model="big",
            rerank_price=2000,
            models={"scripted": {"prices": {"prompt": 1, "completion": 1}}},
        )
        await add_indexer(stack)
        user = stack.user(admin=True)
        await indexed(user, {"0.md": "fig", "1.md": "fig plum"})
        await user.call("PUT", f"/v1/users/{user.id}/limits", json={"cost_per_month": 4})
        firsts = [(await found(user, "fig"))[0] for _ in range(4)]

    assert (firsts, statuses) == (["0.md", "1.md", "1.md", "0.md"], [200])
    calls = await stack.sql.fetch(
        "SELECT status, cost FROM ledger WHERE purpose = 'rerank' ORDER BY created_at"
    )
    assert list(map(tuple, calls)) == [("failed", 0), ("done", 2), ("done", 2)]
    assert not await stack.sql.fetch(COUNTERS_THAT_DIFFER)
