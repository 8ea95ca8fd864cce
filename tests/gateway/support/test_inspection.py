"""What inspection returns is held against what the scripted model received."""

import asyncio
import json
import re

import pytest

from agent_worker.tools.tool import ToolResult
from anabranch.testing.steps import Call, Refuse, Think
from gateway.accounts.move import move_user
from tests.agent_worker.providers.scripted_apis import ScriptedApis
from tests.agent_worker.test_recovery import LEASE, distant_worker
from tests.anabranch.running import Shell
from tests.gateway.notes.helpers import put
from tests.gateway.support.helpers import inspected, replayed, share
from tests.gateway.test_round_trips import user_with_key
from tests.support.attachments import attach, image
from tests.support.belongings import SECRET, all_rows
from tests.support.tools import Probe
from tests.support.waiting import eventually


def assert_as_received(calls, requests):
    assert len(calls) == len(requests)
    for call, request in zip(calls, requests, strict=True):
        body = dict(request.body)
        del body["stream"], body["stream_options"]
        assert call["messages"] == body.pop("messages")
        assert call["tools"] == body.pop("tools", [])
        assert (call["provider_model"], call["params"]) == (body.pop("model"), body)


async def test_each_call_is_shown_as_it_was_sent_with_its_reply(user, admin, model, support_access):
    chat = await user.post("/v1/chats")
    arguments = {"path": "a.md", "content": "text"}
    model.script([Think("Hm."), "Writing.", Call("write_note", arguments, id="one")], "Written.", "Next.")
    first = await user.ask("Write", chat_id=chat["id"], context="page 1", params={"temperature": 0.5})
    second = await user.ask("More", chat_id=chat["id"], timezone="Asia/Tokyo")
    # Neither the effects of the old version, nor later changes to the tree, may show in earlier calls.
    again = await user.regenerate(first.answer_id)

    calls = await inspected(admin, first, second, again)
    assert_as_received(calls, model.requests)
    assert "write_note" in calls[3]["messages"][1]["content"]
    assert calls[0]["reply"] == {
        "content": "Writing.",
        "reasoning": "Hm.",
        "tool_calls": [{"id": "one", "function": "write_note", "arguments": arguments}],
    }
    assert calls[2]["reply"]["content"] == "Next."
    assert {(call["model"], call["agent"], call["record"]) for call in calls} == {
        ("scripted", "default", "exact")
    }
    page = await admin.get(f"/v1/turns/{first.turn_id}/requests", limit=1)
    rest = await admin.get(f"/v1/turns/{first.turn_id}/requests", cursor=page["next_cursor"])
    assert page["items"] + rest["items"] == calls[:2]


async def test_after_a_compaction_and_with_trimmed_results(stack, user, admin, model, support_access):
    stack.offer(Probe("long", outcome=ToolResult("长 text " * 900)).tool)

    def respond(body):
        if body["messages"][0]["content"].startswith("Summarise"):
            return "They talked."
        return Call("long") if body["messages"][-1]["content"] == "Look" else "filler " * 80

    model.respond, turns = respond, [await user.ask("Hello", model="small")]
    for question in ["words " * 80] * 6 + ["Look", "Thanks"]:
        turns.append(await user.ask(question, chat_id=turns[0].chat_id, model="small"))

    calls = await inspected(admin, *turns)
    assert_as_received(calls, model.requests)
    assert {call["reply"]["content"] for call in calls if call["purpose"] == "summary"} == {"They talked."}
    assert any(call["messages"][-1]["content"].endswith("[cut]") for call in calls)


async def test_after_a_handoff_and_a_change_of_the_prompt(user, admin, model, support_access):
    turns = []
    for prompt in ("Say ahoy.", "Say hello."):
        await admin.call("PUT", "/v1/agents/desk", json={"prompt": prompt})
        model.script(Call("transfer_to_billing"), Call("current_time"), "Paid.")
        turns.append(await user.ask("My bill", agent="desk"))

    calls = await inspected(admin, *turns)
    assert_as_received(calls, model.requests)
    assert [call["agent"] for call in calls] == ["desk", "billing", "billing"] * 2
    assert calls[3]["agent_version"] == calls[0]["agent_version"] + 1
    assert "Say ahoy." in calls[0]["messages"][0]["content"]


async def test_retries_refused_features_repairs_and_a_clients_tools(user, admin, model, support_access):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    model.script(Refuse(500, "Oops"), "{}", Refuse(400, "temperature is not supported"), '{"n": 1}')
    turn = await user.ask("Count", output_schema=schema, params={"temperature": 0.1})

    calls = await inspected(admin, turn)
    # A request that is sent again without a feature is one call, which is shown as it was last sent.
    assert_as_received(calls, [model.requests[place] for place in (0, 1, 3)])
    assert [call["reply"] and call["reply"]["content"] for call in calls] == [None, None, '{"n": 1}']


async def test_a_document_is_shown_as_its_text_and_an_image_by_its_id(user, admin, model, support_access):
    ids = [await attach(user, "a.txt", b"A document."), await attach(user, "b.png", image())]
    model.script("Seen.")
    turn = await user.ask("Look", attachments=ids)
    received = re.sub(r"(?<=base64,)[^\"]+", f"[attachment {ids[1]}]", json.dumps(model.requests[0].body))
    model.requests[0].body = json.loads(received)
    assert_as_received(await inspected(admin, turn), model.requests)


@pytest.mark.slow
@pytest.mark.parametrize("rounds_before", [0, 1])
async def test_after_a_takeover(new_stack, model, rounds_before):
    stack = await new_stack(workers=0, lease_seconds=LEASE)
    user = stack.user(admin=True)
    async with distant_worker(stack) as links:
        # Once a worker knows the size of an agent's prompt, a turn's first call begins with no commit.
        await user.ask("hi")
        await eventually(lambda: stack.sql.fetchval("SELECT preamble_tokens <> '{}' FROM workers"))
        model.clear()
        model.script(*[Call("current_time")] * rounds_before, ["Lost", asyncio.Event()], "Found.")
        async with user.start("hi") as turn:
            await turn.until_answer("Lost")
            for link in links:
                link.freeze()
            await stack.add_worker()
            await turn.finish()

    calls = await inspected(user, turn)
    assert_as_received(calls, model.requests)
    assert (calls[-2]["status"], calls[-2]["reply"]) == ("lost", None)
    assert calls[-2]["record"] == ("exact" if rounds_before else "inferred")


async def test_a_long_chat_stores_no_more_for_a_call_than_a_short_one(stack, user):
    turns = [await user.ask(SECRET, context="page 0")]
    for page in range(1, 12):
        turns.append(await user.ask(SECRET, chat_id=turns[0].chat_id, context=f"page {page}"))
    size = "SELECT length(recipe) FROM request_recipes WHERE turn_id = $1"
    first, last = [await stack.sql.fetchval(size, turn.turn_id) for turn in (turns[0], turns[-1])]
    assert last <= first + 1 < 500
    copies = "SELECT count(*) FROM request_texts t JOIN chats c ON c.id = t.chat_id WHERE c.uid = $1"
    assert await stack.sql.fetchval(copies, turns[0].chat_id) == 0


async def test_only_a_shared_turn_is_open_and_each_look_is_audited(stack, user, admin, org):
    shared = await user.ask("one")
    private = await user.ask("two", chat_id=shared.chat_id)
    path, not_found = f"/v1/turns/{shared.turn_id}/requests", (404, "not_found")
    assert await admin.refusal("GET", path) == not_found

    await share(user, shared)
    await share(user, private, share=False)
    [rating] = (await admin.get("/v1/feedback", share=True))["items"]
    assert (rating["turn_id"], rating["share"]) == (shared.turn_id, True)
    assert len(await inspected(admin, shared)) == 1
    assert await admin.refusal("GET", f"/v1/turns/{private.turn_id}/requests") == not_found
    for other in (user, stack.user("boss", admin=True, org="another")):
        assert await other.refusal("GET", path) == not_found
    looks = [each for each in (await admin.get("/v1/audit"))["items"] if each["action"] == "turn.inspect"]
    assert [each["target"] for each in looks] == [shared.turn_id]

    await user.delete(f"/v1/chats/{shared.chat_id}")
    assert await admin.refusal("GET", path) == not_found
    await user.post(f"/v1/chats/{shared.chat_id}/restore")
    assert len(await inspected(admin, shared)) == 1
    await user.delete(f"/v1/messages/{shared.answer_id}/feedback")
    assert await admin.refusal("GET", path) == not_found


@pytest.mark.parametrize("erased", ["note", "chat", "user"])
async def test_a_purge_or_an_erasure_reaches_inspections_and_replays(
    stack, user, admin, model, support_access, erased
):
    secret = f"{SECRET}-{erased}"
    await put(user, "other.md", "text")
    model.script(Call("write_note", {"path": "a.md", "content": secret}), "Written.", "Written again.")
    first = await user.ask("Write")
    # The notice of the old answer's effects is a copy of the call, and so is a replay's line.
    again = await user.regenerate(first.answer_id)
    assert secret in str(await inspected(admin, again))
    assert secret in str(await replayed(admin, [first]))

    path = {"note": "/v1/notes/a.md", "chat": f"/v1/chats/{first.chat_id}", "user": f"/v1/users/{user.id}"}
    await (admin.delete(path["user"]) if erased == "user" else user.delete(path[erased], purge=True))

    holders = {table for table, row in await all_rows(stack) if secret in row}
    assert holders == ({"note_revisions"} if erased == "chat" else set())
    [job] = (await admin.get("/v1/jobs"))["items"]
    assert (await admin.request("GET", f"/v1/jobs/{job['id']}/file")).content == b""
    if erased == "note":
        assert [call["record"] for call in await inspected(admin, again)] == ["partly_erased"]


async def test_the_command_prints_the_calls(tmp_path, user, admin, model):
    await share(user, turn := await user.ask("Hello"))
    shell = Shell(tmp_path, ANABRANCH_URL=admin.url, ANABRANCH_API_KEY=admin.token)
    # The services of this process log to the same output.
    output = (await shell.call("inspect", turn.turn_id)).stdout
    assert_as_received(json.JSONDecoder().raw_decode(output, output.index("[\n"))[0], model.requests)


async def test_each_api_is_shown_in_its_own_form(new_stack, model):
    async with ScriptedApis() as apis:
        models = {api: {"base_url": apis.url, "api": api} for api in ("anthropic", "responses")}
        user, turns = (await new_stack(models=models)).user(admin=True), []
        for api in ["anthropic", "responses", "anthropic"]:
            apis.script([Think("Hm."), Call("current_time", {"timezone": "UTC"})], "Noon.")
            turns.append(await user.ask("When?", model=api, chat_id=turns[0].chat_id if turns else None))

    for call, body in zip(await inspected(user, *turns), apis.bodies, strict=True):
        first, *rest = call["messages"]
        history = {"system": first["content"], "messages": rest}
        shown = history if call["api"] == "anthropic" else {"input": call["messages"]}
        assert body == shown | call["params"] | {"tools": call["tools"], "model": call["api"], "stream": True}


async def test_erasing_an_organisation_erases_its_prompts(stack, user, admin, org):
    await admin.call("PUT", "/v1/agents/default", json={"prompt": f"Work for {org}."})
    await user.ask("Hello")
    copies = "SELECT count(*) FROM request_texts WHERE strpos(content, $1) > 0"
    assert await stack.sql.fetchval(copies, org) == 1
    await (await user_with_key(stack, "root", admin=True)).delete(f"/v1/orgs/{org}")
    assert await stack.sql.fetchval(copies, org) == 0


async def test_a_user_who_moves_has_shared_nothing_with_the_new_organisation(stack, user, org):
    await share(user, turn := await user.ask("Hello"))
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        await move_user(conn, user.id, f"new{org}", org)
    new_admin = stack.user("boss", admin=True, org=f"new{org}")
    assert await new_admin.refusal("GET", f"/v1/turns/{turn.turn_id}/requests") == (404, "not_found")
