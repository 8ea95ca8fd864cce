"""The limits of organisations and users, and the counters behind them."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from anabranch.testing.steps import Call, Refuse
from gateway.accounts.move import move_user
from shared.ledger import close_abandoned_calls
from shared.owners import owner_key
from tests.gateway.notes.fixtures import embeddings  # noqa: F401
from tests.gateway.notes.helpers import add_indexer, found, indexed, put, revisions, settled, url_of
from tests.support.counters import COUNTERS_THAT_DIFFER
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

SLOTS = 5
# A token costs 1.
PRICES = {"prompt": 10**6, "completion": 10**6}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, embeddings_server, tmp_path_factory):
    models = {name: {"base_url": scripted_model.url, "prices": PRICES} for name in ("large", "small")}
    models["small"]["fallbacks"] = ["large"]
    settings = await new_settings(
        **stack_settings(scripted_model) | {"model": "large"},
        **embeddings_server.settings,
        models=models,
        agents={"desk": {"handoffs": ["expert", "dear"]}, "expert": {}, "dear": {"models": ["large"]}},
        jwt_org_claim="org_id",
        data_dir=tmp_path_factory.mktemp("data"),
        user_tokens_per_day=100_000,
        worker_turns=SLOTS,
    )
    async with Stack(settings) as stack:
        for _ in range(2):
            await stack.add_gateway()
            await stack.add_worker()
        await add_indexer(stack)
        yield stack


async def limit_org(operator, org, **limits):
    return await operator.call("PUT", f"/v1/orgs/{org}/limits", json=limits)


async def limit_user(admin, name, org=None, **limits):
    return await admin.call(
        "PUT", f"/v1/users/{name}/limits", json=limits, params={"org": org} if org else {}
    )


async def limits_of(user):
    return (await user.get("/v1/me"))["limits"]


def send(user, **body):
    return user.request("POST", "/v1/turns", json={"message": "hi", "stream": False} | body)


async def refusal_of(user, **body):
    response = await send(user, **body)
    return response.status_code, response.json()["error"]["code"]


def crowd(stack, org, count):
    """Members of the organisation, half of them on each gateway."""
    return [stack.user(org=org).at(stack.gateways[number % 2].url) for number in range(count)]


@pytest.mark.parametrize(
    ("budget", "code"), [("tokens_per_day", "token_limit"), ("cost_per_month", "cost_limit")]
)
async def test_a_spent_budget_refuses_all_members_until_it_resets(stack, operator, org, model, budget, code):
    ada, bob = crowd(stack, org, 2)
    await limit_org(operator, org, **{budget: 10})
    model.script(Call("current_time"))
    turn = await ada.ask("hi")
    assert (turn.last["code"], len(model.requests)) == (code, 1)

    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    reset = today + timedelta(days=1)
    while budget == "cost_per_month" and reset.day != 1:
        reset += timedelta(days=1)
    response = await send(bob)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["scope"]) == (429, code, "org")
    assert datetime.fromisoformat(error["resets_at"]) == reset and "setting" not in error
    assert abs(int(response.headers["retry-after"]) - (reset - datetime.now(UTC)).total_seconds()) < 10
    used = model.requests[0].usage["total_tokens"]
    expected = {"limit": 10, "used": used, "left": 0, "resets_at": error["resets_at"], "scope": "org"}
    assert (await limits_of(bob))[budget] == expected | {"set_by": "operator"}
    assert (await stack.user(bob.id, org="another").ask("hi")).last["type"] == "turn_done"
    assert not await stack.sql.fetch(COUNTERS_THAT_DIFFER)
    assert await stack.sql.fetchval("SELECT count(*) FROM ledger WHERE org = $1", org) == 1

    earlier = today.date() - timedelta(days=1 if budget == "tokens_per_day" else today.day)
    await stack.sql.execute("UPDATE spending SET day = $2 WHERE starts_with(owner, $1)", org, earlier)
    await stack.sql.execute(
        "UPDATE ledger SET created_at = $2::date::timestamp AT TIME ZONE 'UTC' WHERE org = $1", org, earlier
    )
    assert (await bob.ask("hi")).last["type"] == "turn_done"


async def test_200_parallel_turns_overshoot_a_budget_by_no_more_than_the_calls_in_flight(
    stack, operator, org, model
):
    members = crowd(stack, org, 20)
    await members[0].ask("hi")
    budget = 30 * model.requests[0].usage["total_tokens"]
    await limit_org(operator, org, tokens_per_day=budget)
    # No call ends before all are accepted, so the gateways refuse none and the workers alone hold the budget.
    all_sent = asyncio.Event()
    model.respond = lambda _: [all_sent, "ok"]
    try:
        for _ in range(10):
            assert {each.status_code for each in await asyncio.gather(*map(send, members))} == {202}
        assert await stack.sql.fetchval("SELECT count(*) FROM turns WHERE ended_at IS NULL") == 200
    finally:
        all_sent.set()

    async def all_ended():
        return not await stack.sql.fetchval("SELECT count(*) FROM turns WHERE ended_at IS NULL")

    await eventually(all_ended, 90)
    calls = sorted(request.usage["total_tokens"] for request in model.requests)
    in_flight = 2 * SLOTS
    assert budget <= sum(calls) < budget + sum(calls[-in_flight:])
    assert (await limits_of(members[1]))["tokens_per_day"]["used"] == sum(calls)
    ends = "SELECT coalesce(error ->> 'code', status), count(*) FROM turns WHERE org = $1 GROUP BY 1"
    assert dict(await stack.sql.fetch(ends, org)) == {"done": len(calls), "token_limit": 201 - len(calls)}
    assert not await stack.sql.fetch(COUNTERS_THAT_DIFFER)


@pytest.mark.parametrize(
    ("limit", "code"), [("live_turns", "live_turn_limit"), ("turns_per_minute", "rate_limit")]
)
async def test_members_on_two_gateways_share_a_limit_on_turns_exactly(
    stack, operator, org, model, limit, code
):
    await limit_org(operator, org, **{limit: 3})
    members, go_on = crowd(stack, org, 16), asyncio.Event()
    model.respond = lambda _: [go_on, "ok"]
    responses = await asyncio.gather(*map(send, members))
    refused = [each.json()["error"]["code"] for each in responses if each.status_code != 202]
    assert refused == [code] * 13
    assert (await limits_of(members[0]))[limit]["left"] == 0
    go_on.set()
    for member, response in zip(members, responses, strict=True):
        if response.status_code == 202:
            await member.replay(response.json()["id"])
    assert (await limits_of(members[0]))[limit]["left"] == (3 if limit == "live_turns" else 0)


async def test_an_admin_lowers_a_users_limits_and_only_the_operator_lifts_them(stack, operator, org):
    ada, boss = stack.user("ada", org=org), stack.user("boss", admin=True, org=org)

    async def in_force():
        return (await limits_of(ada))["tokens_per_day"]["limit"]

    assert (await limit_user(boss, "ada", tokens_per_day=10**9))["in_force"]["tokens_per_day"][
        "limit"
    ] == 100_000
    await limit_user(operator, "ada", org, tokens_per_day=200_000, models=["small"])
    assert await in_force() == 200_000
    await limit_user(boss, "ada", tokens_per_day=50, models=["large", "small"])
    assert (await in_force(), (await limits_of(ada))["models"]) == (50, ["small"])
    read = await boss.get("/v1/users/ada/limits")
    assert (await limit_user(boss, "ada", **read | {"live_turns": 0}))["tokens_per_day"] == 50
    assert await refusal_of(ada) == (429, "live_turn_limit")
    await limit_user(boss, "ada")
    assert await in_force() == 200_000
    await limit_org(operator, org, tokens_per_day=150_000)
    assert await in_force() == (await boss.get(f"/v1/orgs/{org}/limits"))["tokens_per_day"] == 150_000

    for caller, method, path, code in [
        (boss, "PUT", f"/v1/orgs/{org}/limits", "operator_only"),
        (boss, "GET", "/v1/orgs/another/limits", "operator_only"),
        (boss, "PUT", "/v1/users/ada/limits?org=another", "operator_only"),
        (ada, "PUT", "/v1/users/ada/limits", "admin_only"),
        (ada, "GET", f"/v1/orgs/{org}/limits", "admin_only"),
    ]:
        assert await caller.refusal(method, path, json={}) == (403, code)
    log = [(each["actor"], each["action"], each["target"]) for each in (await boss.get("/v1/audit"))["items"]]
    assert len(log) == 6
    assert log[:2] == [
        ("root", "org.limits", f'{org} {{"tokens_per_day":150000}}'),
        ("boss", "user.limits", "ada {}"),
    ]


@pytest.mark.parametrize(
    "body",
    [
        {"tokens_per_day": -1},
        {"live_turns": True},
        {"note_bytes": 2**63},
        {"tokens": 1},
        {"models": ["none"]},
    ],
)
async def test_a_limit_that_cannot_be_is_refused_and_changes_nothing(operator, org, body):
    before = await limit_org(operator, org, cost_per_month=2.5)
    assert (await operator.refusal("PUT", f"/v1/orgs/{org}/limits", json=body))[0] == 422
    assert await operator.get(f"/v1/orgs/{org}/limits") == before


async def test_no_choice_default_or_handoff_reaches_a_model_that_is_not_allowed(stack, operator, org, model):
    ada = stack.user(org=org)
    earlier = await ada.ask("hi")
    await limit_org(operator, org, models=["small"])
    assert [(each["id"], each["default"]) for each in (await ada.get("/v1/models"))["items"]] == [
        ("small", True)
    ]
    agents = {
        each["name"]: (each["model"], each["models"]) for each in (await ada.get("/v1/agents"))["items"]
    }
    assert agents == dict.fromkeys(["default", "desk", "expert"], ("small", ["small"]))
    assert (
        await refusal_of(ada, model="large")
        == await refusal_of(ada, agent="dear")
        == (403, "model_not_allowed")
    )

    await ada.ask("again", chat_id=earlier.chat_id)
    await ada.regenerate(earlier.answer_id)
    model.script(Call("transfer_to_expert"))
    assert (await ada.ask("hi", agent="desk")).last["type"] == "turn_done"
    offered = [tool["function"]["name"] for tool in model.requests[-2].body["tools"]]
    assert "transfer_to_dear" not in offered
    assert [request.body["model"] for request in model.requests] == ["large"] + ["small"] * 4


async def test_a_fallback_that_is_not_allowed_is_passed_over(stack, operator, org, model):
    await limit_org(operator, org, models=["small"])
    model.respond = lambda body: Refuse(503, "down") if body["model"] == "small" else "ok"
    assert (await stack.user(org=org).ask("hi")).last["code"] == "model_unavailable"
    assert {request.body["model"] for request in model.requests} == {"small"}
    assert (await stack.user(org="another").ask("hi", model="small")).answer == "ok"


async def test_a_model_that_is_taken_away_is_not_called_again_by_a_live_turn(stack, operator, org, model):
    model.script([go_on := asyncio.Event(), Call("current_time")])
    async with stack.user(org=org).start("hi") as turn:
        await eventually(lambda: model.requests)
        await limit_org(operator, org, models=["small"])
        go_on.set()
        await turn.finish()
    assert (turn.last["code"], len(model.requests)) == ("model_not_allowed", 1)


async def test_members_share_the_organisations_room_for_notes(stack, operator, org):
    members, boss = crowd(stack, org, 8), stack.user(admin=True, org=org)
    await limit_org(operator, org, note_bytes=350)
    await put(boss, "@org/a.txt", "x" * 100)
    responses = await asyncio.gather(
        *(each.request("PUT", url_of("a.txt"), content="x" * 100) for each in members)
    )
    assert sorted(response.status_code for response in responses) == [200] * 2 + [413] * 6
    assert (await limits_of(boss))["note_bytes"]["left"] == 50
    await limit_user(boss, boss.id, note_bytes=5)
    assert await boss.refusal("PUT", url_of("b.txt"), content="x" * 6) == (413, "notes_full")
    for member in members:
        await settled(member)


@pytest.mark.parametrize("folder", ["", "@org/"])
async def test_embeddings_wait_for_a_budget_and_go_on_when_it_grows(stack, operator, org, embeddings, folder):  # noqa: F811
    boss = stack.user(admin=True, org=org)
    # The endpoint charges 7 tokens a text: most of this budget, but not all.
    await limit_org(operator, org, tokens_per_day=8)
    await indexed(boss, {f"{folder}first.txt": "apples"})
    for number in range(3):
        await put(boss, f"{folder}later.txt", f"pears {number}")
    await boss.post("/v1/index/rebuild")

    async def only_keywords():
        index = await boss.get("/v1/index")
        return "budget" in (index["embedder_error"] or "") and await found(boss, "pears", mode="keywords")

    await eventually(only_keywords)
    assert [(await boss.get("/v1/search", q="pears"))["mode"] for _ in range(2)] == ["hybrid", "keywords"]
    assert len(embeddings.texts) == 2
    assert await refusal_of(boss) == (429, "token_limit")
    assert (await stack.user(org="another").get("/v1/index"))["embedder_error"] is None

    await limit_org(operator, org)
    assert (await settled(boss))["embedder_error"] is None
    assert (await found(boss, "pears", mode="vectors"))[0] == f"{folder}later.txt"
    assert not await stack.sql.fetch(COUNTERS_THAT_DIFFER)


async def test_loops_of_uploads_and_restores_pay_for_no_embedding_past_a_budget(
    stack,
    operator,
    org,
    embeddings,  # noqa: F811
):
    ada = stack.user(org=org)
    # At 7 tokens a text, the third takes indexing past its share.
    await limit_user(operator, ada.id, org, tokens_per_day=25)
    for text in ("apples", "pears", "plums"):
        await indexed(ada, {"fruit.txt": text})
    first = (await revisions(ada, "fruit.txt"))[-1]["id"]

    async def waits():
        return "budget" in ((await ada.get("/v1/index"))["embedder_error"] or "")

    for number in range(2):
        await put(ada, "fruit.txt", f"figs {number}")
        await eventually(waits)
        await ada.delete("/v1/notes/fruit.txt")
        await ada.post(f"/v1/note-revisions/{first}/restore")
        await eventually(waits)
    assert len(embeddings.texts) == 3
    assert (await limits_of(ada))["tokens_per_day"]["used"] == 21
    await ada.delete("/v1/notes/fruit.txt")


async def test_a_call_that_an_indexer_left_open_is_counted_in_the_end(stack, org):
    ada = stack.user(org=org)
    left_open = """
        INSERT INTO ledger (id, user_id, purpose, model, status, prompt_tokens, estimated, created_at)
        VALUES (gen_random_uuid(), $1, 'embedding', 'any', 'started', 5, true, now() - $2::interval)
    """
    for age in (timedelta(0), timedelta(minutes=11)):
        await stack.sql.execute(left_open, owner_key(ada.id, org), age)
    async with stack.gateways[0].app.state.gateway.db.connection() as conn:
        await close_abandoned_calls(conn)
    statuses = await stack.sql.fetch("SELECT status FROM ledger WHERE org = $1 ORDER BY created_at", org)
    assert [status for (status,) in statuses] == ["lost", "started"]
    assert not await stack.sql.fetch(COUNTERS_THAT_DIFFER)


async def test_a_move_takes_counters_and_limits_along_and_an_erasure_removes_them(
    stack, operator, org, model
):
    name = f"user-{uuid4().hex}"
    outside, inside = stack.user(name), stack.user(name, org=org)
    await outside.ask("hi")
    await inside.ask("hi")
    await limit_user(operator, name, tokens_per_day=9000)
    await limit_org(operator, org, cost_per_month=10**6)
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        await move_user(conn, name, org, None)
    used, limits = sum(request.usage["total_tokens"] for request in model.requests), await limits_of(inside)
    assert (limits["tokens_per_day"]["left"], limits["cost_per_month"]["used"]) == (9000 - used, used)
    assert limits["turns_per_minute"]["used"] == 2
    assert not await stack.sql.fetch(COUNTERS_THAT_DIFFER)

    async def rows_with(word):
        keys = """
            SELECT owner FROM allowances UNION ALL SELECT owner FROM spending
            UNION ALL SELECT user_id FROM turn_starts
        """
        return await stack.sql.fetchval(f"SELECT count(*) FROM ({keys}) k WHERE strpos(owner, $1) > 0", word)

    await operator.delete(f"/v1/users/{name}", org=org)
    assert await rows_with(name) == 0
    assert (await limits_of(stack.user(org=org)))["cost_per_month"]["used"] == used
    await operator.delete(f"/v1/orgs/{org}")
    assert await rows_with(org) == 0
