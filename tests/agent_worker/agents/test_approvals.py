"""Calls that wait for a person, against a real MCP server that writes down what it is asked."""

import asyncio
import json
from uuid import uuid4

import pytest
from pydantic import PositiveInt

from agent_worker.tools.functions import plugin_tool
from agent_worker.tools.tool import Effect
from anabranch.plugin import tool
from anabranch.testing.steps import Call
from tests.agent_worker.agents.helpers import approval, decide, results, shop_settings
from tests.support.processes import Cluster
from tests.support.stack import Stack, sent, stack_settings
from tests.support.tools import Probe
from tests.support.tree_rules import broken_tree_rules
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
async def shop(tmp_path_factory, new_settings, scripted_model):
    calls = tmp_path_factory.mktemp("shop") / "calls"
    agents = {
        "careful": {"ask_before": ["current_time", "shop__tag"], "run_unasked": ["shop__*"]},
        "bold": {"run_unasked": ["shop__refund", "delete_note"]},
        "tagger": {"run_unasked": ["shop__tag"]},
        "misspelt": {"ask_before": ["shop__refnud"], "run_unasked": ["shop__*"]},
        "misspelt_pattern": {"ask_before": ["*__refnud*"], "run_unasked": ["shop__*"]},
    }
    own = {"mcp_servers": {"shop": shop_settings(calls)}, "agents": agents}
    async with Stack(await new_settings(**stack_settings(scripted_model), **own)) as stack:
        for _ in range(2):
            await stack.add_gateway()
        tools = (await stack.add_worker()).app.state.context.toolbox.tools
        await eventually(lambda: "shop__refund" in tools(), 60)
        stack.calls_for = lambda order: [line for line in calls.read_text().splitlines() if order in line]
        yield stack
        assert await broken_tree_rules(stack.sql) == []


@pytest.fixture
def order():
    return uuid4().hex


def refund(order):
    return Call("shop__refund", {"order": order})


@pytest.mark.slow
async def test_a_call_outlives_every_process_and_then_runs_once(tmp_path, new_settings, model):
    settings, calls = await new_settings(), tmp_path / "calls"
    shop = "\n".join(f"{key} = {json.dumps(value)}" for key, value in shop_settings(calls).items())
    (tmp_path / "anabranch.toml").write_text(f"[mcp_servers.shop]\n{shop}")
    stores = {"database_url": settings.database_url, "redis_url": settings.redis_url}
    model.script(["Refunding.", refund("A-17")], "Refunded.")
    async with Cluster(tmp_path, **stores, **stack_settings(model)) as cluster, Stack(settings) as stores:
        processes = await cluster.start("gateway", "worker")
        user = cluster.user()
        async with user.start("Refund A-17") as turn:
            [call] = (await turn.until("turn_waiting"))["calls"]
        assert (call["name"], call["arguments"], call["needs"]) == (
            "shop__refund",
            {"order": "A-17"},
            "approval",
        )

        for process in processes:
            await process.kill()
        await stores.redis.flushdb()
        await asyncio.gather(*(process.start() for process in processes))

        async with user.open("GET", f"/v1/turns/{turn.turn_id}/events") as late:
            assert (await late.until("turn_waiting"))["calls"] == [call]
            assert (late.answer, calls.read_text()) == ("Refunding.", "")
        async with user.resume(turn):
            await decide(user, turn.turn_id, approval(call))
            await turn.finish()
    assert (turn.answer, calls.read_text()) == ("Refunding.\n\nRefunded.", "refund A-17\n")
    assert (turn.types.count("turn_waiting"), turn.types.count("turn_resumed")) == (1, 1)


async def test_twenty_approvals_at_once_run_it_once(shop, model, order):
    user = shop.user()
    model.script(refund(order), "Done.")
    async with user.start("refund") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        state = await user.get(f"/v1/turns/{turn.turn_id}")
        assert (state["status"], state["calls"]) == ("waiting", [call])
        assert await shop.sql.fetchval("SELECT worker_id IS NULL FROM turns WHERE id = $1", turn.turn_id)
        senders = [user.at(shop.gateways[number % 2].url) for number in range(20)]
        await asyncio.gather(*(decide(sender, turn.turn_id, approval(call)) for sender in senders))
        await turn.finish()
    assert shop.calls_for(order) == [f"refund {order}"]
    assert (await decide(user, turn.turn_id, approval(call)))["status"] == "done"
    other = {"calls": [approval(call, False)]}
    assert await user.refusal("POST", f"/v1/turns/{turn.turn_id}/resume", json=other) == (
        409,
        "already_decided",
    )
    assert (
        await shop.sql.fetchval("SELECT count(*) FROM audit_log WHERE target LIKE $1", f"{turn.turn_id}%")
        == 1
    )


async def test_nobody_is_asked_about_a_call_with_bad_arguments(new_stack, model):
    paid = []

    @tool
    def pay(amount: PositiveInt):
        paid.append(amount)

    stack = await new_stack(agents={"default": {"ask_before": ["read_note"]}})
    stack.offer(plugin_tool(pay, stack.settings))
    user = stack.user()
    model.script([Call("pay", {"amount": -5}), Call("read_note")], Call("pay", {"amount": 5}), "Paid.")
    async with user.start("pay") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        assert (call["arguments"], paid) == ({"amount": 5}, [])
        assert [(each["content"], each["was_run"]) for each in turn.of("tool_call_result")] == [
            ("Bad arguments for pay. amount: Input should be greater than 0.", False),
            ("Bad arguments for read_note. path: Field required.", False),
        ]
        await decide(user, turn.turn_id, approval(call))
        await turn.finish()
    assert paid == [5]


async def test_a_denied_call_is_not_run_and_a_regeneration_asks_again(shop, model, order):
    user = shop.user()
    model.script(refund(order), "I did not.", refund(order))
    async with user.start("refund") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        await decide(user, turn.turn_id, approval(call, False, reason="Wrong order"))
        await turn.finish()
    assert sent(model.requests[1])[-1][1].endswith("not run. Their reason: Wrong order")
    again = await user.post(f"/v1/messages/{turn.answer_id}/regenerate", stream=False, wait=20)
    assert again["status"] == "waiting"
    await user.abort(again["id"])
    assert shop.calls_for(order) == []


@pytest.mark.parametrize("end", ["abort", "expiry"])
async def test_a_wait_that_ends_runs_nothing_and_tells_of_no_effect(shop, model, order, end):
    user = shop.user()
    model.script(refund(order))
    async with user.start("refund") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        if end == "abort":
            await user.abort(turn.turn_id)
        else:
            await shop.sql.execute(
                "UPDATE turns SET status_since = now() - interval '25 h' WHERE id = $1", turn.turn_id
            )
        await turn.finish()
    assert (turn.last["type"], "turn_resumed" in turn.types) == ("aborted", False)
    assert "It was not run" in results(turn)[call["id"]]
    late = {"calls": [approval(call)]}
    assert await user.refusal("POST", f"/v1/turns/{turn.turn_id}/resume", json=late) == (409, "not_waiting")
    await user.ask("next", chat_id=turn.chat_id)
    assert (sent(model.requests[-1]), shop.calls_for(order)) == ([("user", "next")], [])


async def test_a_round_mixes_calls_that_wait_with_calls_that_do_not(shop, model, order):
    user, arguments = shop.user(), {"order": order}
    pick = {"name": "pick_colour", "description": "Asks the user", "parameters": {"type": "object"}}
    names = ["shop__refund", "shop__tag", "pick_colour", "shop__status"]
    model.script([Call(name, arguments, id=name) for name in names], "All done.")
    async with user.start("go", tools=[pick], agent="tagger") as turn:
        waiting = (await turn.until("turn_waiting"))["calls"]
        assert [(call["id"], call["needs"]) for call in waiting] == [
            ("shop__refund", "approval"),
            ("pick_colour", "result"),
        ]
        assert (set(results(turn)), shop.calls_for(order)) == (
            {"shop__tag", "shop__status"},
            [f"tag {order}"],
        )
        wrong = {"calls": [approval(waiting[0]), approval(waiting[1])]}
        assert await user.refusal("POST", f"/v1/turns/{turn.turn_id}/resume", json=wrong) == (
            422,
            "invalid_request",
        )
        state = await decide(user, turn.turn_id, {"id": "pick_colour", "result": {"colour": "red"}})
        assert (state["status"], state["calls"]) == ("waiting", waiting[:1])
        await decide(user, turn.turn_id, approval(waiting[0]))
        await turn.finish()
    assert results(turn)["pick_colour"] == '{"colour":"red"}'
    assert shop.calls_for(order) == [f"tag {order}", f"refund {order}"]


async def test_ask_before_names_any_tool_and_wins_over_run_unasked(shop, model, order):
    model.script([Call("current_time"), Call("shop__tag", {"order": order}), refund(order)])
    turn = await shop.user().post("/v1/turns", message="go", agent="careful", stream=False, wait=20)
    assert [call["name"] for call in turn["calls"]] == ["current_time", "shop__tag"]
    assert shop.calls_for(order) == [f"refund {order}"]


async def test_only_a_tool_that_declares_itself_read_only_runs_unasked(shop, model, order):
    model.script([Call(name, {"order": order}) for name in ("shop__tag", "shop__status")])
    turn = await shop.user().post("/v1/turns", message="go", stream=False, wait=20)
    assert shop.calls_for(order) == []
    assert [call["name"] for call in turn["calls"]] == ["shop__tag"]


@pytest.mark.parametrize("agent", ["misspelt", "misspelt_pattern"])
async def test_a_misspelt_mcp_tool_in_ask_before_makes_all_of_its_server_ask(shop, model, order, agent):
    model.script([refund(order), Call("shop__status", {"order": order}), Call("current_time")])
    turn = await shop.user().post("/v1/turns", message="go", agent=agent, stream=False, wait=20)
    assert shop.calls_for(order) == []
    assert [call["name"] for call in turn["calls"]] == ["shop__refund", "shop__status"]


def edit(path, old, new):
    return Call("edit_note", {"path": path, "old": old, "new": new})


@pytest.mark.parametrize("appends_all_first", [True, False])
async def test_appending_first_does_not_spare_a_replacement_its_approval(shop, model, appends_all_first):
    user, paths = shop.user(), [f"{number}.md" for number in reversed(range(8))]
    for path in paths:
        await user.call("PUT", f"/v1/notes/{path}", content="mine")
    pairs = [(edit(path, "", "more"), edit(path, "mine", "lost")) for path in paths]
    groups = zip(*pairs, strict=True) if appends_all_first else pairs
    model.script([call for group in groups for call in group])

    turn = await user.post("/v1/turns", message="go", stream=False, wait=20)

    assert turn["status"] == "waiting"
    assert [call["arguments"] for call in turn["calls"]] == [
        {"path": path, "old": "mine", "new": "lost"} for path in paths[5:]
    ]


async def test_a_turn_goes_on_editing_its_first_five_notes_and_those_that_it_created(shop, model):
    user, paths = shop.user(), [f"{number}.md" for number in range(5)]
    for path in paths:
        await user.call("PUT", f"/v1/notes/{path}", content="one")
    create = Call("write_note", {"path": "new.md", "content": "one"})
    steps = [("one", "two"), ("two", "three")]
    model.script([create, *(edit(path, *step) for step in steps for path in ["new.md", *paths])], "Done.")

    turn = await user.post("/v1/turns", message="go", stream=False, wait=20)

    assert turn["status"] == "done"
    saved = [text for role, text in sent(model.requests[-1]) if role == "tool"]
    assert saved[-6:] == [f"Saved {path} as revision 3." for path in ["new.md", *paths]]


async def test_a_protocol_that_cannot_ask_runs_nothing(shop, model, order):
    model.script(refund(order), "I may not.")
    response = await shop.user().request(
        "POST", "/api/chat", json={"messages": [{"role": "user", "content": "go"}]}
    )
    assert "I may not." in response.text
    assert ("cannot ask" in sent(model.requests[1])[-1][1], shop.calls_for(order)) == (True, [])


async def test_a_model_that_deletes_100_notes_gets_five_and_undo_restores_them(shop, model):
    user, paths = shop.user(), [f"{number:02}.md" for number in range(100)]
    for path in paths:
        await user.call("PUT", f"/v1/notes/{path}", content=path)

    async def notes():
        return [note["path"] for note in (await user.get("/v1/notes"))["items"]]

    model.script([Call("delete_note", {"path": path}) for path in paths], "I was stopped.")
    async with user.start("tidy up") as turn:
        first, *others = (await turn.until("turn_waiting"))["calls"]
        assert (await notes(), len(others)) == (paths[5:], 94)
        await decide(user, turn.turn_id, approval(first), *(approval(call, False) for call in others))
        await turn.finish()
    assert await notes() == paths[6:]
    assert (await user.post(f"/v1/turns/{turn.turn_id}/undo"))["restored"] == paths[:6]
    assert await notes() == paths

    model.script([Call("delete_note", {"path": path}) for path in paths[:7]], "Gone.")
    await user.ask("tidy up", agent="bold")
    assert await notes() == paths[7:]


async def test_an_approved_call_that_has_started_is_not_repeated_by_the_next_attempt(new_stack, model):
    stack = await new_stack(ask_before=["*"])
    stack.offer((probe := Probe("pay", Effect.OUTSIDE, held=True)).tool)
    user = stack.user()
    model.script(Call("pay"), "Unsure.")
    async with user.start("pay") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        await decide(user, turn.turn_id, approval(call))
        await eventually(lambda: probe.calls)
        await stack.workers.pop().stop()
        await stack.add_worker()
        stack.offer(probe.tool)
        await turn.finish()
    assert (probe.calls, "outcome is unknown" in results(turn)[call["id"]]) == (1, True)


async def test_waiting_turns_count_against_no_limit_and_not_as_running_time(new_stack, model):
    stack = await new_stack(user_live_turns=1, ask_before=["current_time"])
    user = stack.user()
    model.script(Call("current_time"))
    turn = await user.post("/v1/turns", message="time?", stream=False, wait=20)
    await user.ask("another chat")
    await stack.sql.execute(
        "UPDATE turns SET created_at = now() - interval '2 h', status_since = now() - interval '2 h'"
    )
    await decide(user, turn["id"], approval(turn["calls"][0]))
    assert (await user.get(f"/v1/turns/{turn['id']}", wait=20))["status"] == "done"
