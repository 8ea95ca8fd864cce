import pytest

from agent_worker.purge import purge_bin
from anabranch.testing.steps import Call
from gateway.accounts.move import move_user
from tests.agent_worker.portability.helpers import gpt_chat, imported
from tests.gateway.notes.helpers import add_indexer, indexed, no_tasks, settled
from tests.support.belongings import all_rows
from tests.support.waiting import eventually
from tests.system.memories.helpers import found, search

pytestmark = pytest.mark.slow


async def chat(user, model, question, answer="Very well.", **body):
    model.script(answer)
    return await user.ask(question, **body)


async def test_chats_are_embedded_only_from_the_first_search_on(stack, user, model, embeddings):
    turn = await chat(user, model, "Where shall we eat?", "Try the gated Trattoria Vesuvio.")
    await indexed(user, {"food.md": "Vesuvio erupted."})
    await no_tasks(stack.sql)
    assert embeddings.texts == ["Vesuvio erupted."]

    # The embedder holds the answer back, so keywords serve.
    hit = (await search(user, "Vesuvio"))["items"][0]
    assert (hit["chat_id"], hit["message_id"]) == (turn.chat_id, turn.answer_id)
    assert (hit["text"], hit["question"]) == ("Try the gated Trattoria Vesuvio.", "Where shall we eat?")
    assert (await user.get("/v1/index"))["pending"] == 1
    embeddings.open_gate()
    assert (await settled(user))["notes"] == 1
    assert (await search(user, "trattoria", mode="vectors"))["items"][0]["message_id"] == turn.answer_id
    assert [hit["path"] for hit in (await user.get("/v1/search", q="Vesuvio"))["items"]] == ["food.md"]

    embeddings.requests.clear()
    later = await chat(user, model, "And for gelato?", chat_id=turn.chat_id)
    assert await found(user, "gelato") == [later.question_id, later.answer_id]
    await settled(user)
    assert sorted(embeddings.texts) == ["And for gelato?", "And for gelato?\nVery well."]


async def test_the_framing_of_a_question_is_not_searched_for(user, model):
    await chat(user, model, "Remind me what we discussed in that conversation.")
    turn = await chat(user, model, "Hello", "A walrus.")
    assert await found(user, "Remind me: what did we discuss about the walrus?") == [turn.answer_id]
    assert await found(user, "that conversation")


async def test_a_search_shows_nothing_deleted_private_or_another_users(stack, user, model):
    await chat(stack.user(), model, "Another's walrus")
    await chat(user, model, "A private walrus", private=True)
    turn = await chat(user, model, "Hello", "A walrus.")
    assert await found(user, "walrus") == [turn.answer_id]
    for path in (f"/v1/messages/{turn.question_id}", f"/v1/chats/{turn.chat_id}"):
        await user.delete(path)
        assert await found(user, "walrus") == []
        await user.post(f"{path}/restore")
        assert await found(user, "walrus") == [turn.answer_id]


async def test_what_was_deleted_before_the_first_search_is_indexed_once_it_is_restored(user, model):
    turns = [await chat(user, model, "Hello", f"Walrus {name}.") for name in "ab"]
    paths = f"/v1/messages/{turns[0].question_id}", f"/v1/chats/{turns[1].chat_id}"
    for path in paths:
        await user.delete(path)
    assert await found(user, "walrus") == []
    for path in paths:
        await user.post(f"{path}/restore")
    assert set(await found(user, "walrus")) == {turn.answer_id for turn in turns}


@pytest.mark.parametrize("how", ["chat", "message", "user"])
async def test_an_erasure_reaches_the_index_and_what_the_tool_has_quoted(stack, model, org, how):
    user, secret = stack.user(org=org), org[::-1]
    source = await chat(user, model, "Hello", f"The locker code is {secret}.")
    asking = await chat(user, model, "Is this locker mine?")
    model.script(Call("search_chats", {"query": "locker"}), "Found.")
    [result] = (await user.ask("And its code?", chat_id=asking.chat_id)).of("tool_call_result")
    assert secret in result["content"]
    assert asking.chat_id not in result["content"]
    await settled(user)

    if how == "chat":
        await user.delete(f"/v1/chats/{source.chat_id}", purge=True)
    elif how == "message":
        await user.delete(f"/v1/messages/{source.question_id}")
        await purge_bin(stack.gateways[0].app.state.gateway.db, bin_days=0)
    else:
        await stack.user(admin=True, org=org).delete(f"/v1/users/{user.id}")
    await no_tasks(stack.sql)
    assert [table for table, row in await all_rows(stack) if secret in row] == []


async def test_the_first_search_of_a_large_import_finds_an_old_chat_and_a_move_keeps_it(stack, user, org):
    await imported(user, [gpt_chat("narwhal"), *(gpt_chat(f"chat {number}") for number in range(100))])
    assert (await search(user, "the narwhal"))["items"][0]["title"] == "narwhal"
    await imported(user, [gpt_chat("beluga")])
    assert set(await found(user, "beluga", "title")) == {"beluga"}
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        await move_user(conn, user.id, org, None)
    assert set(await found(stack.user(user.id, org=org), "narwhal", "title")) == {"narwhal"}


async def test_a_wiped_store_is_refilled_with_chats(new_stack, model, embeddings, tmp_path):
    stack = await new_stack(**embeddings.settings, lease_seconds=2)
    indexer, user = await add_indexer(stack, data_dir=tmp_path / "first"), stack.user()
    turn = await chat(user, model, "Hello", "A walrus.")
    assert await found(user, "walrus") == [turn.answer_id]
    await indexer.stop()
    await add_indexer(stack, data_dir=tmp_path / "second")
    assert await eventually(lambda: found(user, "walrus")) == [turn.answer_id]
