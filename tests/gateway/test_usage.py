"""Token accounts, and erasing what they must outlive."""

import asyncio

import pytest
from prometheus_client import REGISTRY

from anabranch.testing.steps import Call, End, Refuse
from gateway.auth.keys import create_key
from shared.bus.turn_log import channel
from tests.support.client import Client


def counted(model):
    return [
        REGISTRY.get_sample_value("anabranch_tokens_total", {"model": model, "kind": kind}) or 0
        for kind in ("prompt", "completion")
    ]


def totals(usages):
    usages = list(usages)
    return [sum(each[name] for each in usages) for name in ("prompt_tokens", "completion_tokens")]


async def test_the_ledger_the_messages_the_metrics_and_the_model_agree(new_stack, model):
    stack = await new_stack(memory_tokens=150)
    user, before = stack.user(), counted("scripted")
    model.script([Call("current_time")], [Call("current_time")], "tools")
    turns = [await user.ask("with tools")]
    chat_id = turns[0].chat_id
    model.script(Refuse(503, "busy"), ["cut", End()], "retried")
    turns.append(await user.ask("retry " * 20))
    model.script([Call("current_time")], Refuse(400, "no"))
    turns.append(await user.ask("fail"))
    model.script([Call("current_time")], ["half", asyncio.Event()])
    async with user.start("abort") as turn:
        await turn.until_answer("half")
        await user.abort(turn.turn_id)
        turns.append(await turn.finish())
    turns += [await user.ask("long " * 30, chat_id=chat_id) for _ in range(2)]

    rows = await stack.sql.fetch("SELECT * FROM ledger ORDER BY created_at")
    assert len(rows) == len(model.requests)
    assert "summary" in {row["purpose"] for row in rows}
    for row, request in zip(rows, model.requests, strict=True):
        if request.usage:
            assert (totals([row]), row["status"], row["estimated"]) == (
                totals([request.usage]),
                "done",
                False,
            )
    unreported = [
        (row["status"], row["estimated"], row["prompt_tokens"] > 0) for row in rows if row["status"] != "done"
    ]
    assert unreported == [
        ("failed", False, False),
        ("failed", True, True),
        ("failed", False, False),
        ("aborted", True, True),
    ]

    chats = (await user.get("/v1/chats"))["items"]
    messages = [
        each for chat in chats for each in await user.messages(chat["id"]) if each["role"] == "assistant"
    ]
    assert (
        totals(rows)
        == totals(each["metadata"]["token_usage"] for each in messages)
        == totals(turn.result["usage"] for turn in turns)
        == totals(chat["usage"] for chat in chats)
        == totals((await user.get("/v1/usage"))["items"])
        == [now - then for now, then in zip(counted("scripted"), before, strict=True)]
    )


async def test_cost_follows_the_prices_and_is_absent_without_one(new_stack, model):
    stack = await new_stack(
        models={"priced": {"base_url": model.url, "prices": {"prompt": 2, "completion": 10}}}
    )
    user = stack.user()
    free, priced = await user.ask("a"), await user.ask("b", model="priced")
    usage = model.requests[1].usage
    cost = pytest.approx((2 * usage["prompt_tokens"] + 10 * usage["completion_tokens"]) / 1e6)
    assert (free.result["usage"]["cost"], priced.result["usage"]["cost"]) == (None, cost)
    report = (await user.get("/v1/usage", group_by="model"))["items"]
    assert [(each["key"], each["calls"], each["cost"]) for each in report] == [
        ("priced", 1, cost),
        ("scripted", 1, None),
    ]
    assert [(each["id"], each["default"]) for each in (await user.get("/v1/models"))["items"]] == [
        ("scripted", True),
        ("priced", False),
    ]


async def test_reports_filter_group_and_page(stack, user):
    turns = [await user.ask(text) for text in "abc"]
    for turn, moment in zip(
        turns, ["2020-01-01 23:30Z", "2020-01-02 00:30Z", "2020-01-02 01:30Z"], strict=True
    ):
        await stack.sql.execute(
            "UPDATE ledger SET created_at = $1::text::timestamptz WHERE turn_id = $2", moment, turn.turn_id
        )

    async def report(caller=user, **params):
        return [(each["key"], each["calls"]) for each in (await caller.get("/v1/usage", **params))["items"]]

    assert await report() == [("2020-01-01", 1), ("2020-01-02", 2)]
    assert await report(group_by="hour", since="2020-01-02", until="2020-01-02T02:30:00+01:00") == [
        ("2020-01-02T00:00:00Z", 1)
    ]
    assert await report(cursor=(await user.get("/v1/usage", limit=1))["next_cursor"]) == [("2020-01-02", 2)]
    assert await report(stack.user()) == []
    assert await report(stack.user(admin=True), all=True, group_by="user", until="2021-01-01") == [
        (user.id, 3)
    ]
    assert await user.refusal("GET", "/v1/usage", params={"all": True}) == (403, "admin_only")

    await user.delete(f"/v1/chats/{turns[0].chat_id}", purge=True)
    assert await report(group_by="chat", chat_id=turns[0].chat_id) == [(turns[0].chat_id, 1)]


async def test_erasing_a_user_leaves_their_counts_and_nothing_else(new_stack, model):
    stack = await new_stack(memory_tokens=60)
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        user = Client(stack.http, stack.gateways[0].url, "team/zed", await create_key(conn, "team/zed"))
    other = await stack.user().ask("stays")
    model.respond = lambda body: "zanzibar " * 4
    chat_id = None
    for _ in range(3):
        chat_id = (await user.ask("zanzibar " * 8, chat_id=chat_id)).chat_id
    await user.delete(f"/v1/chats/{(await user.ask('zanzibar')).chat_id}")
    await user.call("PUT", "/v1/notes/zanzibar.md", content="zanzibar")
    assert await stack.sql.fetchval("SELECT count(*) FROM summaries")
    model.script(["zanzibar", asyncio.Event()])

    async with user.start("zanzibar") as live:
        await live.until_answer("zanzibar")
        await stack.user(admin=True).delete("/v1/users/team/zed")
        assert (await live.finish()).last["type"] == "aborted"

    assert await user.refusal("GET", "/v1/me") == (401, "invalid_key")
    for (table,) in await stack.sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        traces = await stack.sql.fetch(f"SELECT t FROM {table} t WHERE t::text ~ 'zanzibar|team/zed'")
        assert not traces or table == "audit_log", table
    assert await stack.redis.keys("anabranch:turn:*:log") == [channel(other.turn_id)]
    assert (
        await stack.sql.fetchval("SELECT count(*) FROM ledger WHERE user_id IS NULL")
        == len(model.requests) - 1
    )


async def test_costs_add_up_as_decimals(stack, user):
    for cost in (0.1, 0.2):
        turn = await user.ask("a")
        await stack.sql.execute("UPDATE ledger SET cost = $1 WHERE turn_id = $2", cost, turn.turn_id)
    assert (await user.get("/v1/usage", group_by="model"))["items"][0]["cost"] == 0.3


async def test_the_mean_first_token_time_leaves_out_failed_calls_and_until_is_exclusive(stack, user, model):
    model.script(["cut", End()], "whole")
    await user.ask("retry")
    await stack.sql.execute(
        """
        UPDATE ledger SET created_at = '2026-03-01 00:00Z',
            first_token_ms = CASE status WHEN 'done' THEN 40 ELSE 9000 END
        WHERE user_id = $1
        """,
        user.id,
    )
    (day,) = (await user.get("/v1/usage", since="2026-03-01"))["items"]
    assert (day["key"], day["calls"], day["mean_first_token_ms"]) == ("2026-03-01", 2, 40)
    assert (await user.get("/v1/usage", until="2026-03-01"))["items"] == []
