import asyncio
from uuid import uuid4

import pytest

from anabranch.plugin import Block, hook
from anabranch.testing.steps import Call, Refuse
from tests.agent_worker.agents.helpers import approval, decide, offered, results
from tests.agent_worker.sub_agents.helpers import (
    AGENTS,
    REFUND,
    ask,
    children_of,
    is_stored_as,
    play,
    requests_for,
)
from tests.gateway.support.helpers import replayed
from tests.support.stack import Stack, sent, stack_settings
from tests.support.waiting import eventually


@hook("input", agents=["researcher"])
def no_secrets(context, text):
    if text == "secret":
        raise Block("Not that.")
    return text.replace("4111", "[card]")


@hook("tool_result", agents=["lead"])
def shout(context, text):
    return text.upper()


def tokens(requests):
    return sum(each.usage["total_tokens"] for each in requests)


async def test_a_task_is_a_turn_of_the_delegate_with_its_own_tools(user, model):
    play(model, go=[["Asking. ", ask("otters")]])

    turn = await user.ask("go", agent="lead")

    [start], [result] = turn.of("tool_call_start"), turn.of("tool_call_result")
    assert (turn.answer, result["turn_id"]) == ("Asking. \n\nDid otters.", start["turn_id"])
    child = await user.replay(start["turn_id"])
    assert (child.answer, child.events[0]["agent"]) == ("Did otters.", "researcher")
    [request] = requests_for(model, "otters")
    assert sent(request) == [("user", "otters")]
    assert set(offered(request)) == {"search_notes", "read_note", "write_note", "edit_note", "delete_note"}
    assert {"ask_researcher", "ask_clerk"} <= set(offered(model.requests[0]))
    chat = await user.get(f"/v1/chats/{turn.chat_id}")
    assert turn.result["usage"]["total_tokens"] == chat["usage"]["total_tokens"] == tokens(model.requests)


async def test_eight_run_at_once_while_the_parent_holds_no_worker(stack, user, model):
    release, tasks = asyncio.Event(), [f"task{number}" for number in range(10)]
    play(model, go=[[*map(ask, tasks)]], **{task: [[release, task]] for task in tasks})

    async with user.start("go", agent="lead") as turn:
        first = await turn.until("tool_call_start")
        assert (await user.get(f"/v1/turns/{first['turn_id']}"))["agent"] == "researcher"
        await eventually(lambda: len(model.requests) == 9)
        await eventually(lambda: is_stored_as(stack, turn.turn_id, "delegating"))
        assert list((await children_of(stack, turn.turn_id)).values()) == ["running"] * 8
        assert (await user.get(f"/v1/turns/{turn.turn_id}"))["status"] == "running"
        assert await user.refusal("POST", "/v1/turns", json={"message": "x", "chat_id": turn.chat_id}) == (
            409,
            "chat_busy",
        )
        release.set()
        await turn.finish()

    assert turn.answer == " | ".join(tasks)
    assert not {"turn_waiting", "turn_resumed"} & set(turn.types)


async def test_a_child_that_fails_or_is_not_asked_properly_is_an_error_result(user, model):
    calls = [ask("fail"), ask(" "), Call("ask_researcher", "{"), ask("deep")]
    play(model, go=[calls], fail=[Refuse(400, "No.")], deep=[ask("deeper", "clerk")])

    turn = await user.ask("go", agent="lead")

    failed, blank, _, deep = turn.answer.split(" | ")
    assert ("The agent failed" in failed, "`task`" in blank, "no tool named" in deep) == (True, True, True)
    errors = [
        each["metadata"]["is_error"] for each in await user.messages(turn.chat_id) if each["role"] == "tool"
    ]
    assert (sorted(errors), requests_for(model, "deeper")) == ([False, True, True, True], [])


async def test_approvals_go_through_the_parent_and_each_holds_for_one_call(stack, user, model, refund):
    # Providers may give calls of different turns the same id.
    same, release = Call("refund", {"order": 7}, "call_0"), asyncio.Event()
    play(model, go=[[ask("a", "clerk", "call_0"), ask("b", "clerk")]], a=[same], b=[[release, same]])

    async with user.start("go", agent="lead") as turn:
        [first] = (await turn.until("turn_waiting"))["calls"]
        assert (first["name"], first["arguments"], refund.calls) == ("refund", {"order": 7}, 0)
        assert [each["id"] for each in (await user.get("/v1/turns", status="waiting"))["items"]] == [
            turn.turn_id
        ]
        child, _ = await children_of(stack, turn.turn_id)
        direct = {"calls": [{"id": "call_0", "approve": True}]}
        assert await user.refusal("POST", f"/v1/turns/{child}/resume", json=direct) == (409, "not_waiting")
        await decide(user, turn.turn_id, approval(first))
        release.set()
        [second] = (await turn.until("turn_waiting"))["calls"]
        await decide(user, turn.turn_id, approval(second, False, reason="Once only"))
        await turn.finish()

    assert (refund.calls, "refund is done" in turn.answer, "Once only" in turn.answer) == (1, True, True)


async def test_a_delegation_may_itself_need_approval(user, model):
    play(model, go=[[ask("yes"), ask("no")]])
    async with user.start("go", agent="careful") as turn:
        yes, no = (await turn.until("turn_waiting"))["calls"]
        assert len(model.requests) == 1
        await decide(user, turn.turn_id, approval(yes), approval(no, False))
        await turn.finish()
    assert (results(turn)[yes["id"]], requests_for(model, "no")) == ("Did yes.", [])


async def test_one_abort_ends_the_family(stack, user, model, refund):
    play(model, go=[[ask("slow"), ask("pay", "clerk")]], slow=[["So", asyncio.Event()]], pay=[REFUND])
    async with user.start("go", agent="lead") as turn:
        await turn.until("turn_waiting")
        await user.abort(turn.turn_id)
        assert list((await children_of(stack, turn.turn_id)).values()) == ["aborted"] * 2
        await turn.finish()
    await asyncio.wait_for(requests_for(model, "slow")[0].closed.wait(), 10)
    assert (turn.last["type"], refund.calls) == ("aborted", 0)
    assert turn.result["usage"] == (await user.get(f"/v1/chats/{turn.chat_id}"))["usage"]


@pytest.mark.parametrize("status", ["running", "waiting"])
async def test_a_parent_goes_on_when_its_child_is_aborted(stack, user, model, refund, status):
    play(model, go=[ask("it", "clerk")], it=[REFUND if status == "waiting" else asyncio.Event()])
    async with user.start("go", agent="lead") as turn:
        child = (await turn.until("tool_call_start"))["turn_id"]
        await eventually(
            lambda: is_stored_as(stack, turn.turn_id, "waiting" if status == "waiting" else "delegating")
        )
        await user.abort(child)
        await turn.finish()
    assert (turn.last["type"], "was stopped" in turn.answer) == ("turn_done", True)


async def test_a_wait_that_expires_takes_the_children_with_it(stack, user, model, refund):
    play(model, go=[[ask("slow"), ask("pay", "clerk")]], slow=[asyncio.Event()], pay=[REFUND])
    async with user.start("go", agent="lead") as turn:
        await turn.until("turn_waiting")
        await stack.sql.execute("UPDATE turns SET status_since = '2000-01-01' WHERE id = $1", turn.turn_id)
        await turn.finish()
    assert list((await children_of(stack, turn.turn_id)).values()) == ["aborted"] * 2
    await asyncio.wait_for(requests_for(model, "slow")[0].closed.wait(), 10)


async def test_disabling_a_user_cannot_deadlock_with_a_child_that_ends(stack, model):
    user, admin = stack.user(org=(org := uuid4().hex)), stack.user(admin=True, org=org)
    play(model, go=[ask("slow")], slow=[asyncio.Event()])
    blocked = "SELECT count(*) FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))"
    async with user.start("go", agent="lead") as turn:
        await eventually(lambda: is_stored_as(stack, turn.turn_id, "delegating"))
        await eventually(lambda: requests_for(model, "slow"))
        [child_id] = await children_of(stack, turn.turn_id)
        async with stack.sql.acquire() as conn, conn.transaction():
            # These are the locks of `end_turn_v1` for a last child, in its order.
            await conn.execute("SELECT lock_chat_v1(chat_id) FROM turns WHERE id = $1", child_id)
            await conn.execute("SELECT FROM turns WHERE id = $1 FOR NO KEY UPDATE", child_id)
            disabling = asyncio.ensure_future(
                admin.call("PATCH", f"/v1/users/{user.id}", json={"disabled": True})
            )
            await eventually(lambda: stack.sql.fetchval(blocked, conn.get_server_pid()))
            await conn.execute("SELECT FROM turns WHERE id = $1 FOR NO KEY UPDATE NOWAIT", turn.turn_id)
        await disabling
    await eventually(lambda: is_stored_as(stack, turn.turn_id, "aborted"))
    assert await children_of(stack, turn.turn_id) == {child_id: "aborted"}


async def test_one_undo_covers_the_family(stack, user, model):
    def write(name):
        return Call("write_note", {"path": f"{name}.md", "content": name})

    play(model, go=[[write("own"), ask("a"), ask("b")]], a=[write("a")], b=[write("b")])
    turn = await user.ask("go", agent="lead")

    child_id, _ = await children_of(stack, turn.turn_id)
    assert await user.refusal("POST", f"/v1/turns/{child_id}/undo") == (409, "sub_agent_turn")

    undone = await user.post(f"/v1/turns/{turn.turn_id}/undo")

    assert (turn.result["notes_changed"], undone["restored"]) == (3, ["a.md", "b.md", "own.md"])
    assert (await user.get("/v1/notes"))["items"] == []


async def test_a_family_has_one_allowance_of_notes_to_overwrite_unasked(user, model):
    def overwrite(numbers):
        reads = [Call("read_note", {"path": f"{number}.md"}) for number in numbers]
        return [reads, [Call("write_note", call.arguments | {"content": "new"}) for call in reads]]

    for number in range(6):
        await user.call("PUT", f"/v1/notes/{number}.md", content="old")
    play(model, go=[ask("a"), ask("b")], a=overwrite([0, 1, 2]), b=overwrite([3, 4, 5]))

    turn = await user.post("/v1/turns", message="go", agent="lead", stream=False, wait=20)

    assert [call["arguments"]["path"] for call in turn["calls"]] == ["5.md"]
    await user.abort(turn["id"])


async def test_a_family_takes_one_place_and_spends_one_budget(stack, model):
    user = stack.user(admin=True, org=uuid4().hex)

    async def limit(**limits):
        await user.call("PUT", f"/v1/users/{user.id}/limits", json=limits)

    await user.get("/v1/me")
    await limit(live_turns=1, turns_per_minute=1)
    play(model, go=[[ask("a"), ask("b")]])
    assert (await user.ask("go", agent="lead")).answer == "Did a. | Did b."

    # There is room for the parent's first call, but not for its child's as well.
    await limit(turns_per_minute=10, tokens_per_day=tokens(model.requests) + 200)
    play(model, go=[ask("long")], long=[["word "] * 200])
    turn = await user.ask("go", agent="lead")
    assert (turn.last["type"], len(requests_for(model, "long"))) == ("error", 1)
    assert turn.last["code"] == "token_limit"


async def test_hooks_see_the_task_and_the_answer_on_a_worker_with_one_slot(new_settings, model):
    settings = await new_settings(**stack_settings(model), agents=AGENTS, plugins=[__name__], worker_turns=1)
    play(model, go=[[ask("card 4111"), ask("secret")]])
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        turn = await stack.user().ask("go", agent="lead")
    assert turn.answer == "DID CARD [CARD]. | THE AGENT WAS NOT ASKED. NOT THAT."


async def test_a_replay_uses_the_recorded_answer_and_starts_no_child(stack, model):
    admin = stack.user(admin=True, org=uuid4().hex)
    play(model, go=[ask("otters")])
    turn = await admin.ask("go", agent="lead")

    [same] = await replayed(admin, [turn], agent="lead")
    play(model, go=[ask("beavers")])
    [other] = await replayed(admin, [turn], agent="lead")

    assert (same["new"]["answer"], other["error"]["code"]) == ("Did otters.", "no_recorded_result")
    assert (len(requests_for(model, "otters")), len(await children_of(stack, turn.turn_id))) == (1, 1)


async def test_an_organisation_can_only_narrow_its_bases_delegates(stack, model):
    admin = stack.user(admin=True, org=uuid4().hex)
    wider = {"base": "careful", "delegates": ["clerk"]}
    assert await admin.refusal("PUT", "/v1/agents/desk", json=wider) == (422, "beyond_base")

    await admin.call("PUT", "/v1/agents/desk", json=wider | {"base": "lead"})
    await admin.ask("Hello", agent="desk")

    assert [name for name in offered(model.requests[0]) if name.startswith("ask_")] == ["ask_clerk"]
