import asyncio
import json
import random
from dataclasses import dataclass
from uuid import UUID, uuid4

import pytest

from agent_worker.purge import purge_bin
from anabranch.testing.steps import Call
from gateway.accounts.move import move_user
from tests.agent_worker.portability.helpers import exported, imported, reasons
from tests.gateway.support.helpers import inspected, replayed, share
from tests.support.belongings import all_rows
from tests.support.plugins import write_plugin
from tests.support.statements import statements_of
from tests.support.waiting import eventually
from tests.system.memories.helpers import listed, memories_in, offered, recalled, teach

MEMORY_TOOLS = {"remember", "forget", "search_chats"}


async def test_a_memory_names_its_message_and_reaches_later_chats_as_data(user, model):
    turn = await teach(user, model, "Lives in\nOslo.")
    [memory] = (await listed(user)).values()
    assert memory["message_id"] == (await user.messages(turn.chat_id))[1]["id"]
    assert await recalled(user, model) == ["Lives in Oslo."]
    system, data, _, question = model.requests[-1].body["messages"]
    assert system == model.requests[0].body["messages"][0]
    assert (data["role"], question["content"]) == ("user", "What do you know?")
    assert memory["id"] in data["content"]


async def test_memories_add_no_statement_before_the_model_is_called(stack, user, model):
    # The worker learns the size of the agent's prompt from its first turn.
    await user.ask("Hello")
    await eventually(lambda: stack.sql.fetchval("SELECT preamble_tokens ? 'default' FROM workers"))
    for minute in range(20, 50):
        await user.post("/v1/memories", text=f"Takes the 7:{minute} train." + " Works from home." * 10)
    with statements_of(request_id := uuid4().hex, model) as statements:
        await user.request("POST", "/v1/turns", {"X-Request-Id": request_id}, json={"message": "Hi"})
    assert "7:49" in model.requests[-1].body["messages"][1]["content"]
    assert statements == ["accept_turn"]


async def test_a_wildcard_gives_an_agent_neither_the_tools_nor_the_memories(stack, model, org):
    user = stack.user(admin=True, org=org)
    await user.post("/v1/memories", text="Likes tea.")
    assert await recalled(user, model, agent="plain") == []
    assert not offered(model) & MEMORY_TOOLS
    beyond = {"base": "plain", "tools": ["remember"]}
    assert (await user.refusal("PUT", "/v1/agents/own", json=beyond))[0] == 422
    model.script(Call("transfer_to_default"))
    assert await recalled(user, model, agent="plain") == ["Likes tea."]


async def test_an_undo_takes_back_both_tools(user, model):
    old = await user.post("/v1/memories", text="Lives in Oslo.")
    model.script([Call("forget", {"id": old["id"]}), Call("remember", {"fact": "Lives in Rome."})], "Done.")
    turn = await user.ask("I have moved.")
    [new] = (await listed(user)).values()
    assert new["text"] == "Lives in Rome."
    undone = await user.post(f"/v1/turns/{turn.turn_id}/undo")
    assert undone["memories"] == {"withdrawn": [new["id"]], "restored": [old["id"]]}
    assert await user.post(f"/v1/turns/{turn.turn_id}/undo") == {"restored": [], "skipped": [], "deleted": []}
    assert await recalled(user, model) == ["Lives in Oslo."]


async def test_memories_are_bounded_in_size_and_number(user, model):
    assert await user.refusal("POST", "/v1/memories", json={"text": "é" * 513}) == (413, "too_large")
    assert (await user.refusal("POST", "/v1/memories", json={"text": " "}))[0] == 422
    posts = (user.request("POST", "/v1/memories", json={"text": f"Fact {n}."}) for n in range(33))
    assert sorted(each.status_code for each in await asyncio.gather(*posts)) == [201] * 30 + [409] * 3
    [result] = (await teach(user, model, "One more.")).of("tool_call_result")
    assert result["is_error"]
    kept = list(await listed(user))
    assert (await user.post("/v1/memories", text=kept[0])) == (await listed(user))[kept[0]]
    page = await user.get("/v1/memories", limit=20)
    rest = await user.get("/v1/memories", cursor=page["next_cursor"])
    assert [each["text"] for each in page["items"] + rest["items"]] == kept == await recalled(user, model)
    await user.ask("Hello", model="small")
    newest = memories_in(model.requests[-1].body)
    assert 0 < len(newest) < 30
    assert newest == kept[-len(newest) :]


async def test_private_and_ephemeral_chats_neither_read_nor_make_memories(user, model):
    await user.post("/v1/memories", text="Likes tea.")
    chat = await user.post("/v1/chats", private=True)
    assert chat["private"]
    for ask in (
        lambda: user.ask("Hi", chat_id=chat["id"]),
        lambda: user.ask("Hi", private=True),
        lambda: user.post("/v1/responses", input="Hi", store=False),
    ):
        model.script(Call("remember", {"fact": "A secret."}), "Done.")
        await ask()
        assert not offered(model) & MEMORY_TOOLS
        assert memories_in(model.requests[-1].body) == []
    assert list(await listed(user)) == ["Likes tea."]
    body = {"message": "Hi", "chat_id": (await user.ask("Hi")).chat_id, "private": True}
    assert await user.refusal("POST", "/v1/turns", json=body) == (409, "not_private")
    body = {"text": "A secret.", "message_id": (await user.messages(chat["id"]))[0]["id"]}
    assert await user.refusal("POST", "/v1/memories", json=body) == (409, "private_chat")


async def test_a_copy_of_a_private_chat_is_private(user, model):
    first = await user.ask("Hush", private=True)
    model.script(["Wait", done := asyncio.Event()])
    async with user.start("More", chat_id=first.chat_id) as busy:
        await busy.until_answer("Wait")
        await user.post(
            "/v1/responses", input="Aside", previous_response_id=f"resp_{UUID(first.turn_id).hex}"
        )
        done.set()
    assert [each["private"] for each in (await user.get("/v1/chats"))["items"]] == [True, True]


@pytest.mark.parametrize("how", ["chat", "message", "memory"])
async def test_inspection_shows_what_was_sent_until_it_is_erased(stack, model, org, how):
    user, admin, fact = stack.user(org=org), stack.user(admin=True, org=org), f"Code is {org[::-1]}."
    source = await teach(user, model, fact)
    [memory] = (await listed(user)).values()
    await share(user, turn := await user.ask("Hello"))
    sent = model.requests[-1].body["messages"]
    await user.delete(f"/v1/messages/{source.question_id}")
    assert [call["messages"] for call in await inspected(admin, turn)] == [sent]

    if how == "chat":
        await user.delete(f"/v1/chats/{source.chat_id}", purge=True)
    elif how == "message":
        await purge_bin(stack.gateways[0].app.state.gateway.db, bin_days=0)
    else:
        await user.delete(f"/v1/memories/{memory['id']}")
    assert fact not in json.dumps(await inspected(admin, turn))
    holders = {table for table, row in await all_rows(stack) if fact in row}
    assert holders == ({"chat_messages"} if how == "memory" else set())


@pytest.mark.slow
async def test_a_replay_is_sent_the_memories_of_the_time_and_makes_none(stack, model, org):
    user, admin = stack.user(org=org), stack.user(admin=True, org=org)
    await admin.post("/v1/memories", text="The admin's own.")
    await user.post("/v1/memories", text="Earlier.")
    await share(user, turn := await teach(user, model, "Later."))
    search = Call("search_chats", {"query": "admin"})
    model.script([search, Call("remember", {"fact": "Later."})], Call("remember", {"fact": "New."}))
    await replayed(admin, [turn])
    assert memories_in(model.requests[-1].body) == ["Earlier."]
    assert not await stack.sql.fetchval("SELECT bool_or(searches_chats) FROM users WHERE org = $1", org)
    assert [*await listed(user), *await listed(admin)] == ["Earlier.", "Later.", "The admin's own."]


@pytest.mark.slow
async def test_memories_and_privacy_survive_an_export_and_a_move(stack, user, model, org):
    await user.post("/v1/memories", text="Given.")
    await teach(user, model, "Learnt.")
    await user.post(f"/v1/turns/{(await teach(user, model, 'Undone.')).turn_id}/undo")
    await user.ask("Hush", private=True)
    other, file = stack.user(), await exported(user)
    assert reasons(await imported(other, file)) == {}
    await imported(other, file)
    assert await recalled(other, model) == ["Given.", "Learnt."]
    assert [each["title"] for each in (await other.get("/v1/chats"))["items"] if each["private"]] == ["Hush"]
    await other.delete(f"/v1/messages/{(await listed(other))['Learnt.']['message_id']}")
    assert list(await listed(other)) == ["Given."]

    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        await move_user(conn, user.id, org, None)
    assert await recalled(stack.user(user.id, org=org), model) == ["Given.", "Learnt."]


async def test_hooks_see_a_posted_memory_and_do_not_double_a_remembered_one(
    new_stack, model, tmp_path, monkeypatch
):
    source = "@hook('input')\n@hook('tool_result')\ndef mask(context, text): return text.replace('4111', '#')"
    stack = await new_stack(plugins=[write_plugin(tmp_path, monkeypatch, source)], tools=["remember"])
    await (user := stack.user()).post("/v1/memories", text="Card 4111.")
    await teach(user, model, "Likes tea.")
    assert list(await listed(user)) == ["Card #.", "Likes tea."]


@dataclass(eq=False)
class Exchange:
    turn: object
    parent: "Exchange | None"
    learnt: str
    forgot: str | None
    undone: bool = False
    # The id of its question or its answer, if that was deleted.
    deleted: str | None = None

    @property
    def is_hidden(self):
        return bool(self.deleted or (self.parent and self.parent.is_hidden))


@pytest.mark.parametrize("seed", range(3))
async def test_the_model_is_sent_exactly_the_memories_whose_messages_stand(user, model, seed):
    dice, exchanges, binned = random.Random(seed), [], set()

    def visible(each):
        return not each.is_hidden and each.turn.chat_id not in binned

    def expected():
        forgotten = {each.forgot for each in exchanges if not each.undone}
        return [e.learnt for e in exchanges if visible(e) and not e.undone and e.learnt not in forgotten]

    async def converse(step, start):
        before = expected()
        forgot = dice.choice(before) if before and dice.random() < 0.25 else None
        calls = [Call("forget", {"id": (await listed(user))[forgot]["id"]})] if forgot else []
        model.script([*calls, Call("remember", {"fact": f"Fact {step}."})], "Kept.")
        turn = await start
        assert memories_in(model.requests[-2].body) == before
        path = {message["id"] for message in await user.messages(turn.chat_id)}
        parent = next((each for each in reversed(exchanges) if each.turn.answer_id in path), None)
        exchanges.append(Exchange(turn, parent, f"Fact {step}.", forgot))

    for step in range(40):
        shown = [each for each in exchanges if visible(each)]
        restorable = [e for e in exchanges if e.deleted and e.turn.chat_id not in binned]
        restorable = [each for each in restorable if not (each.parent and each.parent.is_hidden)]
        actions = ["new", *["send", "send", "edit", "delete", "delete", "undo", "bin"] * bool(shown)]
        action = dice.choice(actions + ["restore"] * 2 * bool(restorable) + ["unbin"] * bool(binned))
        chosen = dice.choice(restorable if action == "restore" else shown or [None])
        turn = chosen and chosen.turn
        match action:
            case "new" | "send":
                await converse(step, user.ask("Hi", chat_id=turn.chat_id if action == "send" else None))
            case "edit":
                await converse(step, user.edit(turn.question_id, "Rather"))
            case "delete":
                chosen.deleted = dice.choice([turn.question_id, turn.answer_id])
                await user.delete(f"/v1/messages/{chosen.deleted}")
            case "restore":
                await user.post(f"/v1/messages/{chosen.deleted}/restore")
                chosen.deleted = None
            case "undo":
                await user.post(f"/v1/turns/{turn.turn_id}/undo")
                chosen.undone = True
            case "bin":
                await user.delete(f"/v1/chats/{turn.chat_id}")
                binned.add(turn.chat_id)
            case "unbin":
                chat_id = dice.choice([e.turn.chat_id for e in exchanges if e.turn.chat_id in binned])
                await user.post(f"/v1/chats/{chat_id}/restore")
                binned.remove(chat_id)
        assert await recalled(user, model) == expected(), (step, action)
