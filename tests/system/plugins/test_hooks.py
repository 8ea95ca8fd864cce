import asyncio
import json
from secrets import token_hex
from uuid import uuid4

import openai
import pytest
from pydantic import SecretStr

from anabranch.testing.steps import Call, Think
from tests.agent_worker.agents.helpers import approval, decide, results
from tests.agent_worker.portability.helpers import chats_by_title, claude_message, gpt_chat, imported
from tests.gateway.protocols.openai.test_responses_socket import LAST, read_until
from tests.support.attachments import attach, images_in, text_in
from tests.support.stack import sent
from tests.support.waiting import eventually
from tests.system.plugins import guard
from tests.system.plugins.guard import CARD
from tests.system.plugins.protocols import PROTOCOLS, Conversation, places_with

pytestmark = pytest.mark.usefixtures("seen")

FAILURES = ["blocks", "raises", "floods", "miscounts"]
CLIENT_TOOL = {"name": "wallet", "description": "Opens the wallet.", "parameters": {"type": "object"}}


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_redacted_card_is_nowhere_and_the_chat_goes_on(stack, user, model, seen, protocol):
    talk = Conversation(user, protocol, [f"Earlier {CARD}", f"Noted {CARD}"])
    model.script(Call("look_up", {"who": "Bo"}), "Found.", "Again.")

    first = await talk.send(f"Mine is {CARD}", extra=f"The page shows {CARD}")
    talk.said.append("Found.")
    second = await talk.send("And now?", extra=f"The page shows {CARD}")

    assert "Again." in second.text and CARD not in first.text + second.text
    assert await places_with(CARD, stack, model) == []
    # The second request was matched to the stored chat, which alone has the tool's result.
    assert ("tool", "Bo pays with [card]") in sent(model.requests[2])
    assert "Mine is [card]" in text_in(model.requests[2])
    assert "The page shows [card]" in json.dumps(model.requests[2].body)
    assert seen("input").count(f"Mine is {CARD}") == 1
    assert await places_with("Mine is [card]", stack, model)


async def test_the_stored_hashes_of_a_text_depend_on_a_secret(new_stack):
    stack = await new_stack(plugins=[guard.__name__])
    user = stack.user()

    async def hashes():
        await Conversation(user, "chat-completions").send(CARD, extra=CARD)
        await Conversation(user, "hook").send(CARD, extra=CARD)
        await user.ask(CARD, {"Idempotency-Key": uuid4().hex})
        queries = [
            "SELECT client_id FROM chat_messages WHERE client_id LIKE 'anabranch:history:%'",
            "SELECT spec #>> '{protocol,instructions_digest}' FROM turns",
            "SELECT request_hash FROM turns",
            "SELECT id FROM attachments",
        ]
        return [{value for (value,) in await stack.sql.fetch(query)} for query in queries]

    first = await hashes()
    assert await hashes() == first
    user.url = (await stack.add_gateway(credentials_key=SecretStr(token_hex()))).url
    assert [len(now - before) for before, now in zip(first, await hashes(), strict=True)] == [1, 1, 1, 1]


async def test_hooks_hold_on_a_websocket(stack, user, model):
    model.script("Noted.", "The word is pelican, and output blocks it.")
    sdk = openai.AsyncOpenAI(base_url=f"{user.url}/v1", api_key=user.token)
    async with sdk, sdk.responses.connect() as socket:

        async def ask(text):
            await socket.response.create(model="checked", input=text, instructions=f"Never say {CARD}")
            return (await read_until(socket, *LAST))[-1]

        redacted, blocked, failed = [await ask(text) for text in (f"Mine is {CARD}", "input blocks", "Word?")]

    assert redacted.response.output_text == "Noted." and "Mine is [card]" in text_in(model.requests[0])
    assert (blocked.error.code, failed.response.error.message) == ("blocked", "Not here.")
    assert await places_with(CARD, stack, model) == await places_with("pelican", stack, model) == []


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_blocked_question_is_refused_and_not_stored(user, model, protocol):
    response = await Conversation(user, protocol).send("input blocks")

    error = response.json()["error"]
    assert (response.status_code, error["code"], error["message"]) == (422, "blocked", "Not here.")
    assert (model.requests, (await user.get("/v1/chats"))["items"]) == ([], [])


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_blocked_reply_reaches_nobody(stack, user, model, protocol):
    talk = Conversation(user, protocol, agent="checked")
    model.script([Think("swordfish"), "The word is swordfish, ", "and output blocks it."], "Fine.")

    first = await talk.send("The word?")
    talk.said.append("Sorry.")
    second = await talk.send("Something else?")

    assert "Not here." in first.text and "swordfish" not in first.text
    assert "Fine." in second.text
    assert await places_with("swordfish", stack, model) == []


@pytest.mark.parametrize("how", FAILURES)
async def test_a_hook_that_fails_blocks(user, model, how):
    refusal = await user.refusal("POST", "/v1/turns", json={"message": f"input {how}"})
    assert refusal == (422, "blocked")

    calls = [Call("look_up", {"who": f"{kind} {how}"}) for kind in ("tool_call", "tool_result")]
    model.script(calls, f"output {how}")
    turn = await user.ask("Go.", agent="checked")

    told = [content.split(". ")[0] for role, content in sent(model.requests[1]) if role == "tool"]
    assert told == ["This call was blocked", "The result of this call was withheld"]
    assert (turn.last["type"], turn.last["code"], turn.answer) == ("error", "blocked", "")
    assert turn.result["usage"]["completion_tokens"] == sum(
        r.usage["completion_tokens"] for r in model.requests
    )


async def test_a_hook_that_hangs_blocks_only_its_own_request(stack, user):
    hung = asyncio.create_task(user.request("POST", "/v1/turns", json={"message": "input hangs"}))

    assert (await stack.user().ask("Hello")).answer == "echo: Hello"
    error = (await hung).json()["error"]
    assert (error["code"], error["setting"]) == ("blocked", "ANABRANCH_HOOK_SECONDS")


async def test_a_reply_arrives_rewritten_and_in_one_piece(user, model):
    model.script(
        [Think("output blocks"), "Use 4111 1111", " 1111 1111.", Call("current_time")],
        ["Do", "ne."],
        ["a", "b"],
    )
    turn = await user.ask("Which?", agent="checked")

    assert [each["text"] for each in turn.of("answer_delta")] == ["Use [card].", "\n\nDone."]
    assert not turn.of("thought_delta")
    assert (await user.ask("No hook for this agent")).answer == "ab"


async def test_an_abort_stores_nothing_of_a_reply_that_is_held_back(stack, user, model):
    model.script(["marlinspike, output hangs"])
    async with user.start("Go.", agent="checked") as turn:
        await eventually(lambda: any(kind == "output" for kind, _, _ in guard.seen))
        await user.abort(turn.turn_id, keep=True)
        await turn.finish()
    assert (turn.last["type"], await places_with("marlinspike", stack, model)) == ("aborted", [])


async def test_edits_queued_sends_titles_prompts_and_uploads(stack, user, model):
    chat = await user.post("/v1/chats", title=f"On {CARD}", system=f"Know {CARD}")
    renamed = await user.call("PATCH", f"/v1/chats/{chat['id']}", json={"title": f"About {CARD}"})
    assert (chat["title"], renamed["title"]) == ("On [card]", "About [card]")
    file = await attach(user, f"{CARD}.txt", f"Bill for {CARD}".encode())
    assert (await user.request("GET", f"/v1/attachments/{file}")).text == "Bill for [card]"

    model.script([go_on := asyncio.Event(), "One."], "Two.", "Three.")
    async with (
        user.start("First", chat_id=chat["id"], attachments=[file]) as first,
        user.start(f"Queued {CARD}", chat_id=chat["id"], if_busy="queue") as queued,
    ):
        assert await places_with(CARD, stack, model) == []
        go_on.set()
        await first.finish()
        await queued.finish()
    await user.edit(queued.question_id, f"Edited {CARD}")

    assert [sent(request)[-1][1] for request in model.requests[1:]] == ["Queued [card]", "Edited [card]"]
    assert await places_with(CARD, stack, model) == []
    upload = {"params": {"name": "a.txt"}, "content": b"input blocks"}
    assert await user.refusal("POST", "/v1/attachments", **upload) == (422, "blocked")


async def test_a_hook_for_one_agent_follows_the_chat_and_the_agents_based_on_it(stack, seen):
    user = stack.user("ada", admin=True, org="acme")
    await user.call("PUT", "/v1/agents/helper", json={"base": "checked"})
    await user.post("/v1/agents/helper/publish", version=1)
    plain, checked = await user.ask("gossip"), await user.ask("Hello", agent="helper")

    for body in ({"agent": "checked"}, {"agent": "helper"}, {"chat_id": checked.chat_id}):
        assert await user.refusal("POST", "/v1/turns", json={"message": "gossip", **body}) == (422, "blocked")
    guard.seen.clear()
    turn = await user.ask("More gossip", chat_id=plain.chat_id)

    [(_, context, _)] = guard.seen
    assert (context.user_id, context.org, context.agent) == ("ada", "acme", "default")
    assert (str(context.chat_id), str(context.turn_id)) == (turn.chat_id, turn.turn_id)


async def test_a_call_is_rewritten_or_asked_about_once(user, model, seen):
    model.script([Call("look_up", {"who": "me"}), Call("look_up", {"who": "the boss"})], "Done.")
    async with user.start("Go.") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        assert (call["arguments"], call["needs"]) == ({"who": "the boss"}, "approval")
        await decide(user, turn.turn_id, approval(call))
        await turn.finish()

    assert list(results(turn).values()) == ["Ada pays with [card]", "the boss pays with [card]"]
    assert '\\"Ada\\"' in json.dumps(model.requests[1].body["messages"][2])
    assert len(seen("tool_call")) == 2


async def test_inspection_shows_a_turn_as_the_hooks_left_it(stack, model):
    admin = stack.user(admin=True, org="inspected")
    await admin.call("PUT", "/v1/orgs/inspected", json={"support_access": True})
    model.script([f"Try {CARD}", Call("look_up", {"who": "tool_call blocks"})], "No.")
    turn = await admin.ask(f"Mine is {CARD}", agent="checked")

    calls = (await admin.get(f"/v1/turns/{turn.turn_id}/requests"))["items"]

    assert [call["messages"] for call in calls] == [request.body["messages"] for request in model.requests]
    assert CARD not in json.dumps(calls)


async def test_a_clients_result_and_a_reason_are_screened_once(stack, user, model, seen):
    model.script([Call("wallet"), Call("look_up", {"who": "the boss"})], "Done.")
    async with user.start("Go.", tools=[CLIENT_TOOL]) as turn:
        wallet, look_up = (await turn.until("turn_waiting"))["calls"]
        for _ in range(2):
            await decide(user, turn.turn_id, {"id": wallet["id"], "result": f"It has {CARD}"})
        await decide(user, turn.turn_id, approval(look_up, False, reason=f"Not {CARD}"))
        await turn.finish()

    assert ("tool", "It has [card]") in sent(model.requests[1])
    assert seen("tool_result") == [f"It has {CARD}"]
    assert await places_with(CARD, stack, model) == []


async def test_an_openai_client_resumes_one_turn_with_results_that_were_redacted(stack, user, model):
    model.script(Call("wallet"), Call("wallet"), "Done.")
    messages = [{"role": "system", "content": f"Mind {CARD}"}, {"role": "user", "content": "Go."}]
    for _ in range(3):
        tools = [{"type": "function", "function": CLIENT_TOOL}]
        reply = await user.post("/v1/chat/completions", model="default", messages=messages, tools=tools)
        messages.append(said := reply["choices"][0]["message"])
        messages += [
            {"role": "tool", "tool_call_id": c["id"], "content": CARD} for c in said.get("tool_calls") or ()
        ]

    assert said["content"] == "Done."
    assert await stack.sql.fetchval("SELECT count(*) FROM turns WHERE user_id = $1", user.id) == 1
    assert await places_with(CARD, stack, model) == []


async def test_a_write_happens_once_and_a_redacted_note_is_not_overwritten(stack, user, model, seen):
    await user.call("PUT", "/v1/notes/bank.md", content=b"Use 5500 0000 0000 0004")
    write = [Call("write_note", {"path": path, "content": "New"}) for path in ("new.md", "bank.md")]
    model.script(Call("read_note", {"path": "bank.md"}), write, "Done.")

    read, saved, refused = results(await user.ask("Go.")).values()

    assert read.endswith("Use [card]") and refused.startswith("Nothing was written")
    assert saved == "Saved new.md as revision 1." and seen("tool_result").count(saved) == 1


@pytest.mark.slow
async def test_an_import_is_screened(stack, user, model):
    files = [{"file_name": "bill.txt", "extracted_content": f"Bill {CARD}"}]
    claude = {"uuid": "c", "name": "Bills", "created_at": "2025-03-01T10:00:00Z"}
    claude["chat_messages"] = [claude_message("q", "human", "See this", attachments=files)]

    job = await imported(
        user, [gpt_chat(f"Card {CARD}", id="a"), gpt_chat(f"input blocks {CARD}", id="b"), claude]
    )

    chats = await chats_by_title(user)
    assert set(chats) == {"Card [card]", "Bills"}
    assert (await user.texts(chats["Card [card]"]["id"]))[-2:] == ["Card [card]", "On Card [card]."]
    assert job["skipped"] == [{"name": "Untitled", "why": "Not here."}]
    assert await places_with(CARD, stack, model) == []
    assert "attachments" in await places_with("Bill [card]", stack, model)


@pytest.mark.slow
async def test_a_tools_image_is_shown_to_the_model_and_stays_in_the_chat(user, model):
    model.script([Call("draw"), Call("draw", {"damaged": True})], "Red.", "Still red.")
    turn = await user.ask("Draw.")
    await user.ask("Again?", chat_id=turn.chat_id)

    assert [len(images_in(request)) for request in model.requests] == [0, 1, 1]
    assert "A red square." in text_in(model.requests[1]) and "damaged" in text_in(model.requests[1])


@pytest.mark.slow
async def test_a_blocked_result_loses_its_image(user, model):
    model.script(Call("draw", {"text": "tool_result blocks"}), "Nothing.")
    await user.ask("Draw.")
    assert "was withheld" in text_in(model.requests[1]) and not images_in(model.requests[1])
