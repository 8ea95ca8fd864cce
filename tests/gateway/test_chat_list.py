"""The titles in a user's list of chats, and searching it."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
import pytest

from shared.db.migrate import migrate
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually


async def title(user, chat_id):
    return (await user.get(f"/v1/chats/{chat_id}"))["title"]


async def found(user, words):
    return sorted(chat["title"] for chat in (await user.get("/v1/chats", q=words))["items"])


async def test_a_made_title_goes_and_comes_back_with_its_message(user):
    first = await user.ask("My password is hunter2")
    chat_id, secret = first.chat_id, f"/v1/messages/{first.question_id}"
    edited = await user.edit(first.question_id, "What makes a good password?")
    assert await title(user, chat_id) == "My password is hunter2"

    await user.delete(secret)
    assert await title(user, chat_id) == "What makes a good password?"
    assert await found(user, "hunter2") == []
    await user.delete(f"/v1/messages/{edited.question_id}")
    assert await title(user, chat_id) is None
    await user.ask("Something else", chat_id=chat_id)
    assert await title(user, chat_id) == "Something else"

    await user.post(f"{secret}/restore")
    assert await title(user, chat_id) == "My password is hunter2"


async def test_a_title_that_the_user_gave_stays_even_if_it_reads_like_the_message(user):
    named = await user.ask("Tea", chat_id=(await user.post("/v1/chats", title="Tea"))["id"])
    renamed = await user.ask("Coffee")
    await user.call("PATCH", f"/v1/chats/{renamed.chat_id}", json={"title": "Coffee"})
    for turn, given in (named, "Tea"), (renamed, "Coffee"):
        await user.delete(f"/v1/messages/{turn.question_id}")
        assert await title(user, turn.chat_id) == given


async def test_the_first_releases_titles_are_told_apart(new_database, new_settings, model):
    database_url = await new_database(empty=True)
    sql = await asyncpg.connect(database_url)
    await sql.execute((Path(__file__).parents[1] / "stored/0.1.0/database.sql").read_text(encoding="utf-8"))
    # As that release left a chat whose only question was deleted.
    await sql.execute("""
        SET search_path = public;
        UPDATE chats
        SET deleted_at = NULL, leaf_id = (SELECT min(id) FROM chat_messages WHERE chat_id = chats.id)
        WHERE title = 'In the bin.';
        UPDATE chat_messages m SET deleted_at = now(), deleted_with = leaf_id + 1, is_active = role <> 'user'
        FROM chats c WHERE c.id = chat_id AND title = 'In the bin.' AND m.id > leaf_id
    """)
    await sql.close()
    await migrate(database_url)

    settings = await new_settings(**stack_settings(model))
    async with Stack(settings.model_copy(update={"database_url": database_url})) as stack:
        await stack.add_gateway()
        user = stack.user("user")
        chats = (await user.get("/v1/chats"))["items"]
        assert [chat["title"] for chat in chats] == ["By key.", None, "Tea"]
        for chat in chats[0], chats[2]:
            await user.delete(f"/v1/messages/{(await user.messages(chat['id']))[0]['id']}")
        assert [await title(user, chat["id"]) for chat in chats] == [None, None, "Tea"]


async def test_a_search_finds_the_chats_that_hold_all_its_words_in_any_order(user, model):
    model.respond = lambda body: "Noted."
    await user.ask("green tea at 80 degrees")
    trip = await user.ask("a trip to Kyoto")
    await user.ask("where the tea is 100% green", chat_id=trip.chat_id)

    assert await found(user, "TEA  green") == ["a trip to Kyoto", "green tea at 80 degrees"]
    assert await found(user, "tea\u3000kyoto") == ["a trip to Kyoto"]
    assert await found(user, "green 0%") == ["a trip to Kyoto"]
    assert await found(user, "tea coffee") == []


@asynccontextmanager
async def ledger_locked(stack):
    """Holds up every search and report, as a great many rows would. Gives a way to count them.

    The stack must have no worker, whose clean-up of the ledger would be counted too.
    """

    async def held_up():
        return await stack.sql.fetchval("""
            SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%ledger%'
        """)

    async with stack.sql.acquire() as sql, sql.transaction():
        await sql.execute("LOCK ledger")
        yield held_up


async def test_many_searches_and_reports_of_one_user_leave_room_for_the_others(new_stack):
    stack = await new_stack(workers=0)
    heavy, other = stack.user(), stack.user()
    async with ledger_locked(stack) as held_up:
        crowd = asyncio.gather(
            *(heavy.request("GET", path) for path in ["/v1/usage", "/v1/chats?q=x"] * 12),
        )
        await eventually(held_up)
        assert await asyncio.wait_for(other.get("/v1/notes"), 3) == {"items": [], "next_cursor": None}
        assert await held_up() == 1
        own_report = asyncio.create_task(other.get("/v1/usage"))

        async def both_run():
            return await held_up() == 2

        await eventually(both_run)
    assert {response.status_code for response in await crowd} == {200}
    assert (await own_report)["items"] == []


async def test_a_search_that_waits_too_long_is_told_when_to_try_again(new_stack):
    stack = await new_stack(workers=0, search_wait_seconds=0.1)
    user = stack.user()
    async with ledger_locked(stack) as held_up:
        first = asyncio.create_task(user.get("/v1/usage"))
        await eventually(held_up)
        refused = await asyncio.wait_for(user.request("GET", "/v1/chats?q=x"), 5)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "search_limit")
    assert refused.headers["retry-after"] and (await first)["items"] == []


@pytest.mark.parametrize("path", ["/v1/usage", "/v1/chats?q=x"])
async def test_a_query_whose_client_has_gone_is_cancelled(new_stack, path):
    stack = await new_stack(workers=0)
    user = stack.user()
    async with ledger_locked(stack) as held_up:
        asking = asyncio.create_task(user.request("GET", path))
        await eventually(held_up)
        asking.cancel()

        async def cancelled():
            return await held_up() == 0

        await eventually(cancelled, seconds=5)
    assert (await user.request("GET", path)).status_code == 200
