"""A turn keeps the version that it was accepted with, within what the operator allows by now."""

import asyncio

import pytest

from anabranch.testing.steps import Call
from gateway.accounts.move import move_user
from gateway.auth.keys import create_key
from tests.agent_worker.agents.helpers import approval, decide, offered
from tests.gateway.agents.helpers import SETTINGS, prompts, put_agent, with_support
from tests.gateway.notes.helpers import put
from tests.support.client import Client
from tests.support.processes import Cluster
from tests.support.stack import stack_settings


async def finished(user, turn):
    return (await user.get(f"/v1/turns/{turn.turn_id}", wait=20))["result"]


async def test_a_running_and_a_held_turn_keep_their_versions(admin, user, model):
    await put_agent(admin, "support", prompt="[one]")
    model.script(["Wait.", go_on := asyncio.Event(), Call("current_time")])
    async with user.start("hi", agent="support") as turn:
        await turn.until_answer("Wait.")
        held = await user.post(
            "/v1/turns", message="next", chat_id=turn.chat_id, if_busy="queue", stream=False
        )
        await put_agent(admin, "support", prompt="[two]", tools=["none"])
        go_on.set()
        await turn.finish()
    assert (await user.get(f"/v1/turns/{held['id']}", wait=20))["result"]["agent_version"] == 1
    assert [*map(prompts, model.requests)] == [["support", "one"]] * 3
    assert not turn.of("tool_call_result")[0]["is_error"]


async def test_a_waiting_turn_keeps_its_version_and_its_bases_even_once_they_are_deleted(admin, user, model):
    await put_agent(admin, "desk", base="support", prompt="[desk]")
    await put_agent(admin, "vip", base="desk", prompt="[vip]", ask_before=["current_time"])
    model.script(Call("current_time"))
    async with user.start("hi", agent="vip") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
    await put_agent(admin, "desk", base="support", prompt="[changed]")
    await admin.delete("/v1/agents/vip")
    await decide(user, turn.turn_id, approval(call))
    assert (await finished(user, turn))["agent"] == "vip"
    assert [*map(prompts, model.requests)] == [["support", "desk", "vip"]] * 2


async def test_a_handoff_pins_the_version_that_it_hands_to(admin, user, model):
    await put_agent(admin, "refunds", base="billing", prompt="[one]")
    await put_agent(admin, "desk", base="billing", handoffs=["refunds"])
    model.script(["Wait.", go_on := asyncio.Event(), Call("transfer_to_refunds")], Call("current_time"))
    async with user.start("hi", agent="desk") as turn:
        await turn.until_answer("Wait.")
        held = await user.post(
            "/v1/turns", message="next", chat_id=turn.chat_id, if_busy="queue", stream=False
        )
        await put_agent(admin, "refunds", base="billing", prompt="[two]", ask_before=["current_time"])
        go_on.set()
        [call] = (await turn.until("turn_waiting"))["calls"]
    await put_agent(admin, "refunds", base="billing", prompt="[three]")
    await decide(user, turn.turn_id, approval(call))
    await user.get(f"/v1/turns/{held['id']}", wait=20)
    assert [prompts(each)[-1] for each in model.requests] == ["billing", "two", "two", "two"]
    answers = [each for each in await user.messages(turn.chat_id) if each["role"] == "assistant"]
    assert [(each["agent"], each["agent_version"]) for each in answers] == [
        ("desk", 1),
        *[("refunds", 2)] * 3,
    ]


async def test_a_handoff_to_an_agent_asks_as_one_to_its_base_does(admin, user, model):
    await put_agent(admin, "refunds", base="billing")
    await put_agent(admin, "support", handoffs=["refunds"])
    model.script(Call("transfer_to_refunds"))
    async with user.start("hi", agent="support") as turn:
        assert (await turn.until("turn_waiting"))["calls"][0]["needs"] == "approval"
    await user.abort(turn.turn_id)


async def test_a_takeover_keeps_the_prompts_and_obeys_a_base_that_the_operator_has_narrowed(new_stack, model):
    stack = await new_stack(**SETTINGS)
    admin = stack.user(admin=True, org="acme")
    await put_agent(admin, "support", prompt="[one]", model="large", tools=["read_note", "current_time"])
    model.script(["Wait.", asyncio.Event()])
    async with admin.start("hi", agent="support") as turn:
        await turn.until_answer("Wait.")
        await put_agent(admin, "support", prompt="[two]", models=["large"])
        narrower = with_support(prompt="[narrower]", tools=["*_note"], models=["mini"])
        await stack.workers[0].stop()
        await stack.add_worker(agents=narrower)
        await turn.finish()
    before, after = model.requests
    assert prompts(before) == prompts(after) == ["support", "one"]
    assert (before.body["model"], sorted(offered(before))) == (
        "large",
        ["current_time", "read_note", "transfer_to_billing"],
    )
    assert (after.body["model"], sorted(offered(after))) == ("mini", ["read_note", "transfer_to_billing"])

    admin = admin.at((await stack.add_gateway(agents=narrower)).url)
    body = {"message": "hi", "agent": "support"}
    assert await admin.refusal("POST", "/v1/turns", json=body) == (409, "agent_without_model")
    assert await admin.refusal("POST", "/v1/agents/support/publish", json={"version": 1}) == (
        422,
        "beyond_base",
    )


async def test_the_files_agent_gets_a_version_for_each_definition(new_stack, model):
    stack, versions = await new_stack(gateways=0, **SETTINGS), []
    for prompt in ("[support]", "[changed]", "[support]"):
        gateway = await stack.add_gateway(agents=with_support(prompt=prompt))
        versions.append(
            (await stack.user().at(gateway.url).ask("hi", agent="support")).result["agent_version"]
        )
    assert versions == [1, 2, 1]
    assert [*map(prompts, model.requests)] == [["support"], ["changed"], ["support"]]


async def test_only_the_operator_may_name_an_earlier_version_from_the_file(new_stack, model):
    stack = await new_stack(**SETTINGS)
    gateway = await stack.add_gateway(agents=with_support(prompt="[changed]"))
    admin = stack.user(admin=True, org="acme").at(gateway.url)
    body = {"message": "hi", "agent": "support@1"}
    assert await admin.refusal("POST", "/v1/turns", json=body) == (404, "not_found")
    await admin.ask("hi", agent="support@2")
    async with gateway.app.state.gateway.db.transaction() as conn:
        operator = Client(stack.http, gateway.url, "root", await create_key(conn, "root", admin=True))
    await operator.ask("hi", agent="support@1")
    assert [*map(prompts, model.requests)] == [["changed"], ["support"]]


async def moved_while_waiting(stack, user, org, **body):
    """Moves a user whose turn waits, and approves its call. Gives the turn once it has ended."""
    async with user.start("hi", **body) as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        await move_user(conn, user.id, f"new{org}", org)
    moved = stack.user(user.id, org=f"new{org}")
    await decide(moved, turn.turn_id, approval(call))
    return await moved.get(f"/v1/turns/{turn.turn_id}", wait=20)


async def test_a_moved_users_turn_does_not_take_the_former_organisations_agent_along(
    stack, admin, user, org, model
):
    await put_agent(admin, "support", prompt="[private]", ask_before=["current_time"])
    model.script(Call("current_time"))
    turn = await moved_while_waiting(stack, user, org, agent="support")
    assert (turn["status"], len(model.requests)) == ("failed", 1)
    assert turn["error"]["code"] == "unknown_agent"


async def test_a_moved_admins_turn_reads_the_new_organisations_notes_as_a_member(new_stack, model):
    stack = await new_stack(jwt_org_claim="org_id", ask_before=["read_note"])
    await put(stack.user(admin=True, org="newacme"), "@org/pay.md", "the salaries", readers="hr")
    admin = stack.user("boss", admin=True, org="acme")
    await admin.call("PATCH", "/v1/users/boss", json={"groups": ["hr"]})
    model.script(Call("read_note", {"path": "@org/pay.md"}))
    assert (await moved_while_waiting(stack, admin, "acme"))["status"] == "done"
    assert "the salaries" not in str(model.requests[-1].body)


@pytest.mark.slow
async def test_a_turn_keeps_its_version_when_its_worker_is_killed(settings, model, tmp_path):
    stores = {"database_url": settings.database_url, "redis_url": settings.redis_url}
    async with Cluster(
        tmp_path, **stores, **stack_settings(model), jwt_org_claim="org_id", lease_seconds=2
    ) as cluster:
        _, worker = await cluster.start("gateway", "worker")
        admin = cluster.user(admin=True, org="acme")
        await put_agent(admin, "desk", prompt="[one]")
        model.script(["Wait.", asyncio.Event()])
        async with admin.start("hi", agent="desk") as turn:
            await turn.until_answer("Wait.")
            await put_agent(admin, "desk", prompt="[two]")
            await cluster.start("worker")
            await worker.kill()
            await turn.finish()
    assert ([*map(prompts, model.requests)], turn.result["agent_version"]) == ([["one"], ["one"]], 1)
