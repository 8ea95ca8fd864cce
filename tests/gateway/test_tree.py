"""Versions, paging, deletion and search, by example. `test_tree_model.py` tries them in every order."""

import asyncio

import pytest

from agent_worker.purge import purge_bin
from anabranch.testing.steps import Call, Refuse
from tests.support.stack import sent


def versions_of(messages):
    return [(each["version"]["index"], each["version"]["count"]) for each in messages]


async def test_edit_and_regenerate_add_versions_and_lose_no_branch(user, model):
    first = await user.ask("one")
    second = await user.ask("two", chat_id=first.chat_id)
    edited = await user.edit(first.question_id, "uno")
    model.script([Call("current_time")], "otra")
    again = await user.regenerate(edited.answer_id, params={"temperature": 1.5})

    path = await user.messages(first.chat_id)
    assert (path[0]["content"], path[0]["editor_id"], path[-1]["content"]) == ("uno", user.id, "otra")
    assert versions_of(path) == [(2, 2)] * 4
    assert sent(model.requests[3]) == [("user", "uno")]
    assert again.question_id == edited.question_id
    answers = (await user.get(f"/v1/messages/{again.answer_id}/versions"))["items"]
    assert [(each["id"], each["is_active"]) for each in answers] == [
        (edited.answer_id, False),
        (path[1]["id"], True),
    ]

    page = await user.post(f"/v1/messages/{first.question_id}/activate")
    assert page["items"][-1]["id"] == second.answer_id
    assert versions_of(page["items"]) == [(1, 2), (1, 1), (1, 1), (1, 1)]
    assert len((await user.get(f"/v1/chats/{first.chat_id}/tree"))["items"]) == 10


async def test_five_regenerations_against_a_503_leave_the_good_version_reachable(user, model):
    good = await user.ask("hi")
    model.respond = lambda body: Refuse(503, "busy")
    for _ in range(5):
        assert (await user.regenerate(good.question_id)).last["type"] == "error"
    question, answer = await user.messages(good.chat_id)
    assert (question["in_memory"], answer["status"], answer["version"]) == (
        False,
        "failed",
        {"index": 6, "count": 6},
    )

    question, answer = (await user.post(f"/v1/messages/{good.answer_id}/activate"))["items"]
    assert (question["in_memory"], answer["content"]) == (True, "echo: hi")


async def test_restoring_a_chat_does_not_restore_a_message_deleted_before(user):
    first = await user.ask("one")
    second = await user.ask("two", chat_id=first.chat_id)
    await user.edit(second.question_id, "dos")
    third = await user.ask("tres", chat_id=first.chat_id)
    await user.delete(f"/v1/messages/{third.question_id}")
    chat = f"/v1/chats/{first.chat_id}"
    before = await user.get(f"{chat}/tree")

    await user.delete(chat)
    assert await user.refusal("GET", f"{chat}/messages") == (404, "not_found")
    assert (await user.get("/v1/chats"))["items"] == []
    assert [each["id"] for each in (await user.get("/v1/chats", deleted=True))["items"]] == [first.chat_id]

    await user.post(f"{chat}/restore")
    assert await user.get(f"{chat}/tree") == before
    assert await user.texts(first.chat_id) == ["one", "echo: one", "dos", "echo: dos"]
    assert await user.refusal("GET", f"/v1/turns/{third.turn_id}/events") == (404, "not_found")


async def test_requests_that_do_not_fit_say_why_and_change_nothing(user, model):
    first = await user.ask("one")
    second = await user.ask("two", chat_id=first.chat_id)
    await user.delete(f"/v1/messages/{second.answer_id}")
    await user.delete(f"/v1/messages/{second.question_id}")
    tree = f"/v1/chats/{first.chat_id}/tree"
    before = await user.get(tree, deleted=True)
    root = before["items"][0]["id"]

    for method, path, expected in [
        ("POST", f"{first.answer_id}/edit", (422, "not_a_question")),
        ("POST", f"{root}/edit", (422, "root_message")),
        ("POST", f"{root}/regenerate", (422, "root_message")),
        ("DELETE", root, (422, "root_message")),
        ("POST", f"{second.answer_id}/restore", (409, "parent_deleted")),
        ("POST", f"{first.answer_id}/restore", (409, "not_deleted")),
        ("POST", f"{second.question_id}/activate", (404, "not_found")),
    ]:
        body = {"message": "new"} if path.endswith("edit") else None
        assert await user.refusal(method, f"/v1/messages/{path}", json=body) == expected
    stale = {"message": "x", "chat_id": first.chat_id, "parent_id": first.question_id}
    assert await user.refusal("POST", "/v1/turns", json=stale) == (409, "stale_parent")
    assert await user.get(tree, deleted=True) == before

    model.script(asyncio.Event())
    async with user.start("busy", chat_id=first.chat_id) as live:
        for method, path in [
            ("POST", f"{root}/activate"),
            ("DELETE", first.answer_id),
            ("POST", f"{second.question_id}/restore"),
        ]:
            assert await user.refusal(method, f"/v1/messages/{path}") == (409, "chat_busy")
        await user.abort(live.turn_id)


@pytest.mark.parametrize("limit", [1, 2, 3, 5, 12, 13])
async def test_pages_cover_the_path_and_never_cut_a_session(user, model, limit):
    model.script("a", [Call("current_time"), Call("current_time")], "b", Call("current_time"), "c")
    chat_id = None
    for text in "123":
        chat_id = (await user.ask(text, chat_id=chat_id)).chat_id

    pages, cursor = [], {}
    while cursor is not None:
        page = await user.get(f"/v1/chats/{chat_id}/messages", limit=limit, **cursor)
        pages.insert(0, page["items"])
        cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert [each for page in pages for each in page] == await user.messages(chat_id)
    sessions = [{each["session_id"] for each in page} for page in pages]
    assert all(sessions) and sum(map(len, sessions)) == 6
    assert all(len(page) >= limit for page in pages[1:])


async def test_chats_are_titled_searched_and_paged(user):
    plans = await user.ask("  Plans\nfor 100% of " + "May " * 30)
    named = await user.post("/v1/chats", title="Named")
    await user.ask("我们最近配置的精排模型", chat_id=named["id"])
    blank = await user.post("/v1/chats")
    hidden = await user.ask("later snake_case", chat_id=blank["id"])
    await user.ask("bump", chat_id=plans.chat_id)

    first_page = await user.get("/v1/chats", limit=2)
    rest = await user.get("/v1/chats", cursor=first_page["next_cursor"])
    titles = [each["title"] for each in first_page["items"] + rest["items"]]
    assert titles[1:] == ["later snake_case", "Named"] and rest["next_cursor"] is None
    assert titles[0].startswith("Plans for 100% of May") and titles[0].endswith("…") and len(titles[0]) <= 60

    async def found(text):
        return [each["id"] for each in (await user.get("/v1/chats", q=text))["items"]]

    assert await found("精排") == await found("nAMED") == [named["id"]]
    assert (await found("%"), await found("_"), await found("\\"), await found("\0")) == (
        [plans.chat_id],
        [blank["id"]],
        [],
        [],
    )
    await user.call("PATCH", f"/v1/chats/{blank['id']}", json={"title": "Renamed"})
    await user.delete(f"/v1/messages/{hidden.question_id}")
    assert await found("snake") == []


async def test_the_purge_takes_what_is_old_in_the_bin_and_never_a_version(new_stack):
    stack = await new_stack()
    user = stack.user()
    kept = await user.ask("old version")
    await user.edit(kept.question_id, "new version")
    doomed = await user.ask("doomed message", chat_id=kept.chat_id)
    await user.ask("doomed child", chat_id=kept.chat_id)
    await user.delete(f"/v1/messages/{doomed.question_id}")
    doomed_chat = await user.ask("doomed chat")
    await user.delete(f"/v1/chats/{doomed_chat.chat_id}")
    recent = await user.ask("recently deleted")
    # A worker purges as it starts and on the hour, which would come between the steps below.
    await stack.workers[0].stop()
    for table in ("chats", "chat_messages"):
        await stack.sql.execute(f"UPDATE {table} SET deleted_at = deleted_at - interval '31 days'")
    await user.delete(f"/v1/chats/{recent.chat_id}")
    assert await user.refusal("POST", f"/v1/chats/{doomed_chat.chat_id}/restore") == (409, "too_late")
    assert await user.refusal("POST", f"/v1/messages/{doomed.question_id}/restore") == (409, "too_late")

    await purge_bin(stack.gateways[0].app.state.gateway.db, bin_days=30, batch=3)

    questions = await stack.sql.fetch("SELECT content FROM chat_messages WHERE role = 'user' ORDER BY id")
    assert [row["content"] for row in questions] == ["old version", "new version", "recently deleted"]
    counts = (
        "SELECT (SELECT count(*) FROM chats), (SELECT count(*) FROM turns), (SELECT count(*) FROM ledger)"
    )
    assert tuple(await stack.sql.fetchrow(counts)) == (2, 3, 6)


@pytest.mark.parametrize("view", ["messages", "tree"])
async def test_a_page_of_large_messages_ends_early(user, model, view):
    model.respond = lambda body: Refuse(400, "no")
    chat_id = (await user.post("/v1/chats"))["id"]
    for _ in range(10):
        await user.ask("x" * 2**20, chat_id=chat_id)
    first = await user.get(f"/v1/chats/{chat_id}/{view}")
    rest = await user.get(f"/v1/chats/{chat_id}/{view}", cursor=first["next_cursor"])
    assert [sum(each["role"] == "user" for each in page["items"]) for page in (first, rest)] == [8, 2]


async def test_a_restored_answer_and_the_question_asked_in_its_place_are_versions(user):
    first = await user.ask("one")
    await user.delete(f"/v1/messages/{first.answer_id}")
    second = await user.ask("two", chat_id=first.chat_id)
    page = await user.post(f"/v1/messages/{first.answer_id}/restore")
    assert versions_of(page["items"]) == [(1, 1), (2, 2), (1, 1)]
    versions = (await user.get(f"/v1/messages/{first.answer_id}/versions"))["items"]
    assert [each["id"] for each in versions] == [first.answer_id, second.question_id]


async def test_a_chat_lists_the_deletions_that_can_be_restored(user, stack):
    first = await user.ask("one")
    second = await user.ask("two", chat_id=first.chat_id)

    async def listed():
        page = await user.get(f"/v1/chats/{first.chat_id}/deleted-messages")
        return [each["content"] for each in page["items"]]

    assert await listed() == []
    await user.delete(f"/v1/messages/{second.question_id}")
    assert await listed() == ["two"]
    await user.delete(f"/v1/messages/{first.answer_id}")
    assert await listed() == ["echo: one"]
    await user.post(f"/v1/messages/{first.answer_id}/restore")
    assert await listed() == ["two"]
    long_ago = "UPDATE chat_messages SET deleted_at = deleted_at - interval '31 days' WHERE uid = $1"
    await stack.sql.execute(long_ago, second.question_id)
    assert await listed() == []


async def test_memory_follows_the_active_path_and_the_model(new_stack, model):
    user = (await new_stack(models={"scripted": {}, "small": {"context_window": 4000}})).user()
    short = await user.ask("short")
    model.script("long " * 400, Refuse(400, "No."))
    long = await user.regenerate(short.answer_id)
    chat = f"/v1/chats/{short.chat_id}"
    await user.ask("forgotten " * 400, chat_id=short.chat_id)

    async def expect(turn):
        assert await user.get(f"{chat}/memory") == (await user.get(chat))["memory"] == turn.result["memory"]

    await expect(long)
    estimate = await user.get(f"{chat}/memory", model="small")
    assert estimate["budget"] < 4000 < long.result["memory"]["budget"]
    assert estimate["used"] == pytest.approx(long.result["memory"]["used"], rel=0.2)
    await user.post(f"/v1/messages/{short.answer_id}/activate")
    await expect(short)
    await user.delete(f"/v1/messages/{short.answer_id}")
    await expect(long)
    await user.delete(f"/v1/messages/{short.question_id}")
    assert (await user.get(chat))["memory"] is None
    assert (await user.get(f"{chat}/memory"))["used"] < 10
    assert await user.refusal("GET", f"{chat}/memory?model=none") == (422, "unknown_model")
