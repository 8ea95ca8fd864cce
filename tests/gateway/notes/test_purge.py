"""A purged note's text leaves the chats in which the agent's tools had it."""

import asyncio
import json
import unicodedata

from anabranch.local.ports import free_port
from anabranch.testing.steps import Call
from shared.notes.indexer_client import IndexerClient
from tests.gateway.notes.helpers import indexed, put, url_of

SECRET = "zanzibar"
READ = Call("read_note", {"path": "a.md"})


async def places_that_hold(stack, word):
    """The tables and the replay logs in which the word can be found."""
    places = []
    for (table,) in await stack.sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        if await stack.sql.fetch(f"SELECT FROM {table} whole WHERE strpos(whole::text, $1) > 0", word):
            places.append(table)
    async for key in stack.redis.scan_iter(_type="list"):
        if word in str(await stack.redis.lrange(key, 0, -1)):
            places.append("redis")
    return set(places)


async def test_a_purge_reaches_results_sources_arguments_and_logs(stack, user, model):
    other, path = stack.user(), "café.md"
    await indexed(user, {"kept.md": "a walrus"})
    await put(other, path, "their own narwhal")
    model.script(Call("read_note", {"path": path}), "done")
    theirs = await other.ask("read it")

    model.script(
        Call("write_note", {"path": unicodedata.normalize("NFD", path), "content": f"{SECRET} walrus"}),
        Call("edit_note", {"path": path, "old": "", "new": f"more {SECRET}"}),
        "done",
    )
    written = await user.ask("write it")
    await indexed(user, {})
    reads = [Call("read_note", {"path": each}) for each in (path, "kept.md")]
    model.script(reads, Call("search_notes", {"query": "walrus"}), "done")
    turn = await user.ask("read it")
    await user.delete(f"/v1/chats/{written.chat_id}")
    assert await places_that_hold(stack, SECRET) >= {"chat_messages", "turns", "redis"}

    await user.delete(url_of(path), purge=True)
    assert await places_that_hold(stack, SECRET) == set()
    replayed = await user.replay(turn.turn_id)
    assert {source["path"] for source in replayed.result["sources"]} == {"kept.md"}
    await user.ask("and now?", chat_id=turn.chat_id)
    given = json.dumps(model.requests[-1].body)
    assert SECRET not in given and "a walrus" in given and "purged" in given
    assert "their own narwhal" in str(await other.texts(theirs.chat_id))


async def test_a_purge_reaches_tools_that_were_renamed_for_a_client_s_tools(stack, user, model):
    names = "write_note", "edit_note", "read_note"
    model.script(
        Call("anabranch__write_note", {"path": "a.md", "content": SECRET}),
        Call("anabranch__edit_note", {"path": "a.md", "old": "", "new": f"more {SECRET}"}),
        Call("anabranch__read_note", {"path": "a.md"}),
        "done",
    )
    tools = [{"name": name, "description": "Mine.", "parameters": {"type": "object"}} for name in names]
    turn = await user.ask("write it", tools=tools)
    assert f"more {SECRET}" in turn.of("tool_call_result")[-1]["content"]

    await user.delete(url_of("a.md"), purge=True)
    assert await places_that_hold(stack, SECRET) == set()
    results = [each["content"] for each in await user.messages(turn.chat_id) if each["role"] == "tool"]
    assert ["purged" in each for each in results] == [True] * 3


async def test_a_purge_of_a_common_note_reaches_everyone_s_chats(stack, model):
    admin = stack.user(admin=True)
    await put(admin, "common/a.md", SECRET)
    for _ in range(2):
        model.script(Call("read_note", {"path": "common/a.md"}), "done")
        await stack.user().ask("read it")
    await admin.delete(url_of("common/a.md"), purge=True)
    assert await places_that_hold(stack, SECRET) == set()


async def test_a_purge_drops_the_summaries_that_may_hold_the_note(new_stack, model):
    stack = await new_stack(memory_tokens=400)
    user = stack.user()
    await put(user, "a.md", SECRET)
    model.script(READ, "done")
    chat_id = (await user.ask("read it")).chat_id
    model.respond = lambda body: SECRET if not body.get("tools") and SECRET in str(body) else "Fine."
    for _ in range(6):
        await user.ask("And then? " * 40, chat_id=chat_id)
    assert "summaries" in await places_that_hold(stack, SECRET)

    await user.delete(url_of("a.md"), purge=True)
    model.requests.clear()
    await user.ask("and now?", chat_id=chat_id)
    assert SECRET not in str([request.body for request in model.requests])
    assert await places_that_hold(stack, SECRET) == set()


async def test_a_purge_stops_a_turn_that_has_the_note_in_memory(stack, user, model):
    await put(user, "a.md", SECRET)
    model.script(READ, ["So far", asyncio.Event()])
    async with user.start("read it") as turn:
        await turn.until_answer("So far")
        await user.delete(url_of("a.md"), purge=True)
        assert (await turn.finish()).last["type"] == "aborted"
    assert await places_that_hold(stack, SECRET) == set()


async def test_a_search_that_a_purge_overtakes_stores_nothing_of_the_note(stack, user, model, monkeypatch):
    search = IndexerClient.search

    async def overtaken(*arguments):
        found = await search(*arguments)
        assert SECRET in str(found)
        await user.delete(url_of("a.md"), purge=True)
        return found

    await indexed(user, {"a.md": f"{SECRET} walrus", "b.md": "another walrus"})
    monkeypatch.setattr(IndexerClient, "search", overtaken)
    model.script(Call("search_notes", {"query": "walrus"}), "done")
    (result,) = (await user.ask("search")).of("tool_call_result")
    assert [source["path"] for source in result["sources"]] == ["b.md"]
    assert await places_that_hold(stack, SECRET) == set()


async def test_a_purge_that_redis_broke_off_can_be_repeated(stack, user, model):
    await put(user, "a.md", SECRET)
    model.script(READ, "done")
    await user.ask("read it")
    without_redis = await stack.add_gateway(redis_url=f"redis://127.0.0.1:{free_port()}")
    route = url_of("a.md") + "?purge=true"
    assert await user.at(without_redis.url).refusal("DELETE", route) == (503, "unavailable")
    await without_redis.stop()
    await user.call("DELETE", route)
    assert await places_that_hold(stack, SECRET) == set()


async def test_if_deleted_purges_only_what_is_in_the_bin(user):
    await put(user, "a.md", "text")
    for url in (url_of("a.md"), f"/v1/chats/{(await user.ask('hi')).chat_id}"):
        purge = f"{url}?purge=true&if_deleted=true"
        assert await user.refusal("DELETE", purge) == (412, "precondition_failed")
        await user.get(url)
        await user.call("DELETE", url)
        await user.call("DELETE", purge)
        assert await user.refusal("DELETE", purge) == (404, "not_found")
