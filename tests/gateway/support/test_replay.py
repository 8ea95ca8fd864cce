import asyncio
from dataclasses import replace

import pytest

from agent_worker.tools.tool import Effect
from anabranch.testing.steps import Call
from tests.agent_worker.agents.helpers import shop_settings
from tests.agent_worker.tools.personal_mcp_server import PersonalServer
from tests.agent_worker.tools.test_credentials import settings_for
from tests.anabranch.running import Shell
from tests.gateway.notes.helpers import put
from tests.gateway.support.helpers import inspected, lines_of, replayed, share, start_replay
from tests.support.belongings import SECRET, all_rows
from tests.support.processes import Cluster
from tests.support.stack import Stack, sent, stack_settings
from tests.support.tools import Probe
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

# A replay adds to these, and must change no other table.
_ITS_OWN = {"jobs", "replay_cases", "ledger", "spending", "audit_log", "users"}


async def others_rows(stack):
    return {(table, row) for table, row in await all_rows(stack) if table not in _ITS_OWN}


async def test_a_draft_gets_the_history_and_the_results_of_then(stack, user, admin, model, support_access):
    stack.offer((pay := Probe("pay", Effect.OUTSIDE)).tool)
    first = await user.ask("Hello")
    model.script(Call("pay", {"sum": 5}, id="paid"), "Paid.")
    turn = await user.ask("Pay", chat_id=first.chat_id)
    await user.ask("Later", chat_id=first.chat_id)
    draft = await admin.call("PUT", "/v1/agents/default", params={"draft": True}, json={"prompt": "Be warm."})
    before, old_calls = await others_rows(stack), await inspected(admin, turn)

    model.script(Call("pay", {"sum": 5}, id="paid"), "Gladly paid!")
    [line] = await replayed(admin, [turn], agent=f"default@{draft['version']}", model="small")

    assert sent(model.requests[-1]) == sent(model.requests[2])
    assert "Be warm." in model.requests[-1].body["messages"][0]["content"]
    old, new = line["old"], line["new"]
    assert (line["turn_id"], line["question"], line["error"]) == (turn.turn_id, "Pay", None)
    assert (old["answer"], old["model"], old["usage"]) == ("Paid.", "scripted", turn.result["usage"])
    assert (new["answer"], new["model"], new["agent_version"]) == ("Gladly paid!", "small", draft["version"])
    assert new["tool_calls"] == [{"function": "pay", "arguments": {"sum": 5}, "result": "recorded"}]
    assert new["usage"]["total_tokens"] == sum(each.usage["total_tokens"] for each in model.requests[-2:])
    assert (await admin.get("/v1/usage"))["items"][0]["cost"] == pytest.approx(new["cost"])
    assert (pay.calls, await others_rows(stack), await inspected(admin, turn)) == (1, before, old_calls)
    actions = [each["action"] for each in (await admin.get("/v1/audit"))["items"]]
    assert {"replay.create", "replay.download"} <= set(actions)


@pytest.mark.parametrize(
    "calls",
    [
        [Call("pay", {"sum": 6})],
        [Call("pay", {"sum": 5}), Call("pay", {"sum": 5})],
        [Call("write_note", {"path": "a.md", "content": "text"})],
        [Call("peek")],
    ],
    ids=["other arguments", "a second time", "a write", "a read that needs approval"],
)
async def test_a_call_with_no_record_that_may_not_run_ends_its_case(stack, user, admin, model, calls):
    pay, peek = Probe("pay", Effect.OUTSIDE), Probe("peek")
    stack.offer(pay.tool, replace(peek.tool, asks_first=True))
    model.script(Call("pay", {"sum": 5}), "Paid.")
    await share(user, turn := await user.ask("Pay"))
    before = await others_rows(stack)

    model.script(["Now.", *calls])
    [line] = await replayed(admin, [turn])
    assert (line["new"]["status"], line["error"]["code"]) == ("stopped", "no_recorded_result")
    assert (line["new"]["answer"], line["new"]["tool_calls"][-1]["result"]) == ("Now.", "none")
    assert (pay.calls, peek.calls, await others_rows(stack)) == (1, 0, before)


async def test_a_new_read_runs_with_the_admins_rights_and_not_the_members(user, admin, model):
    await put(user, "diary.md", SECRET)
    await put(admin, "@org/rules.md", "Be kind.")
    await share(user, turn := await user.ask("Hello"))
    reads = [Call("read_note", {"path": path}) for path in ("diary.md", "@org/rules.md")]
    model.script(reads, Call("transfer_to_billing"), "Read.")
    [line] = await replayed(admin, [turn], agent="desk")
    assert (line["new"]["status"], line["new"]["agent"]) == ("done", "billing")
    assert [call["result"] for call in line["new"]["tool_calls"]] == ["live"] * 3
    assert "Be kind." in str(model.requests[-1].body)
    assert SECRET not in str(model.requests[-1].body)


async def test_a_replay_that_must_summarise_stores_no_summary(stack, user, admin, model, support_access):
    model.respond = lambda body: "Short."
    turn = await user.ask("Hello")
    for _ in range(6):
        turn = await user.ask("words " * 200, chat_id=turn.chat_id)
    before = await others_rows(stack)
    [line] = await replayed(admin, [turn], model="small")
    assert "Summary of our conversation" in sent(model.requests[-1])[0][1]
    assert (line["new"]["status"], await others_rows(stack)) == ("done", before)


async def test_a_tool_that_needed_the_turns_credentials_gives_its_recorded_result(new_stack, model):
    async with PersonalServer({"token": "ada"}).running() as crm:
        admin = (await new_stack(**settings_for(crm))).user(admin=True)
        model.script(*[Call("crm__whoami", id="who"), "Done."] * 2)
        turn = await admin.ask("Who am I?", credentials={"crm": "token"})
        [line] = await replayed(admin, [turn])
        assert (line["new"]["status"], len(crm.calls)) == ("done", 1)
    assert sent(model.requests[3]) == sent(model.requests[1])
    assert model.requests[3].body["tools"] == model.requests[1].body["tools"]


async def test_what_may_not_be_replayed_is_refused(user, admin):
    shared, private = await user.ask("one"), await user.ask("two")
    await share(user, shared)
    body = {"agent": "default", "turns": [shared.turn_id]}
    assert await user.refusal("POST", "/v1/replays", json=body) == (403, "admin_only")
    for change, status in [
        ({"turns": [shared.turn_id, private.turn_id]}, 404),
        ({"turns": []}, 422),
        ({"turns": [shared.turn_id] * 1001}, 413),
        ({"agent": "nobody"}, 404),
        ({"model": "none such"}, 422),
    ]:
        assert (await admin.refusal("POST", "/v1/replays", json=body | change))[0] == status, change
    assert (await admin.get("/v1/jobs"))["items"] == []

    job = await start_replay(admin, [shared, shared])
    assert len(await lines_of(admin, job)) == 1
    await share(user, shared, share=False)
    assert await lines_of(admin, job) == []


async def test_a_spent_budget_stops_the_model_calls(stack, user, admin, model, support_access):
    turns = [await user.ask("Hello") for _ in range(5)]
    await admin.call("PUT", f"/v1/users/{admin.id}/limits", json={"tokens_per_day": 1})
    lines = await replayed(admin, turns)
    assert lines[-1]["error"]["code"] == "token_limit"
    assert 0 < len(model.requests) - len(turns) <= stack.settings.replay_concurrency


async def test_disabling_an_admin_stops_their_replay(stack, user, admin, org, model):
    await share(user, turn := await user.ask("Hello"))
    model.script(["Wait.", go_on := asyncio.Event()])
    job = await start_replay(admin, [turn])
    await eventually(lambda: len(model.requests) == 2)
    deputy = stack.user("deputy", admin=True, org=org)
    for disabled in (True, False):
        await deputy.call("PATCH", f"/v1/users/{admin.id}", json={"disabled": disabled})
    go_on.set()
    assert await admin.refusal("GET", f"/v1/jobs/{job['id']}") == (404, "not_found")


async def test_the_command_replays_the_shared_turns(tmp_path, user, admin, model):
    await share(user, await user.ask("Hello"))
    await user.ask("Private")
    model.script("Another answer.")
    shell = Shell(tmp_path, ANABRANCH_URL=admin.url, ANABRANCH_API_KEY=admin.token)
    done = await shell.call("replay", "desk", "-o", "out.jsonl")
    assert done.returncode == 0, done.stderr
    assert "Replayed 1 turn to out.jsonl: 1 answered (1 differently)" in done.stdout
    assert "Another answer." in (tmp_path / "out.jsonl").read_text()


async def test_200_turns_change_nothing_and_reach_no_effect_though_their_worker_is_killed(
    settings, model, tmp_path
):
    calls = tmp_path / "calls"
    config = tmp_path / "anabranch.toml"
    shop = shop_settings(calls)
    server = f"[mcp_servers.shop]\ncommand = {shop['command']!r}\nargs = {shop['args']!r}"
    config.write_text(f"run_unasked = ['shop__*']\n{server}\n")
    stores = {"database_url": settings.database_url, "redis_url": settings.redis_url}
    limits = {"user_turns_per_minute": 1000, "background_lease_seconds": 2}
    is_replay, halfway = False, asyncio.Event()

    def respond(body):
        number = int(body["messages"][1]["content"])
        if is_replay and number == 100 and not halfway.is_set():
            halfway.set()
            return asyncio.Event()
        if body["messages"][-1]["role"] == "tool":
            return f"Done {number}."
        order = f"new {number}" if is_replay and number % 10 == 9 else str(number)
        return [
            Call("write_note", {"path": f"{number}.md", "content": "text"}),
            Call("shop__refund", {"order": order}),
        ]

    model.respond = respond
    async with (
        Cluster(tmp_path, **stores, **limits, **stack_settings(model)) as cluster,
        Stack(settings) as stack,
    ):
        _, worker = await cluster.start("gateway", "worker")
        admin, turns = cluster.user(admin=True), []
        for start in range(0, 200, 4):
            turns += await asyncio.gather(*(admin.ask(str(start + step)) for step in range(4)))
        before, effects, is_replay = await others_rows(stack), calls.read_text(), True
        assert len(effects.splitlines()) == 200

        job = await start_replay(admin, turns)
        await eventually(halfway.is_set, 90)
        await worker.kill()
        await cluster.start("worker")
        lines = await lines_of(admin, job)

        assert [line["turn_id"] for line in lines] == [turn.turn_id for turn in turns]
        assert [line["new"]["status"] for line in lines] == (["done"] * 9 + ["stopped"]) * 20
        assert (await others_rows(stack), calls.read_text()) == (before, effects)
        assert await stack.sql.fetchval("SELECT attempt FROM jobs") == 2
        billed = await stack.sql.fetchval("SELECT count(*) FROM ledger WHERE purpose = 'replay'")
        assert billed >= len(model.requests) - 400
