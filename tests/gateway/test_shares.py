import pytest

from anabranch.testing.steps import Call, Think
from gateway.auth.keys import create_key
from tests.support.client import Client


async def share(user, chat_id, **body):
    return await user.post(f"/v1/chats/{chat_id}/shares", **body)


async def read(stack, made, **params):
    """The response that someone gets who is not signed in."""
    return await stack.http.get(f"{stack.gateways[0].url}/v1/shared/{made['token']}", params=params)


def said(response):
    return [(each["role"], each["content"]) for each in response.json()["messages"]]


async def member(stack, org, name="ada"):
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        key = await create_key(conn, name, org=org)
    return Client(stack.http, stack.gateways[0].url, name, key)


async def test_a_share_shows_the_questions_and_answers_of_the_active_path_as_they_were(stack, user, model):
    first = await user.ask("a secret first try")
    model.script([Think("hidden thought"), "Let me see.", Call("current_time", {})], "It is noon.")
    edited = await user.edit(first.question_id, "What time is it?", metadata={"page": "hidden page"})
    made = await share(user, first.chat_id, audience="anyone")
    await user.ask("something later", chat_id=first.chat_id)
    await user.post(f"/v1/messages/{first.question_id}/activate")

    response = await read(stack, made)
    assert said(response) == [("user", "What time is it?"), ("assistant", edited.answer)]
    assert response.json()["title"] == "What time is it?"
    assert {*response.json()["messages"][1]} == {"role", "content", "created_at"}
    assert not any(word in response.text for word in ("secret", "hidden", user.id, first.chat_id))
    assert response.headers["cache-control"] == "no-store"
    assert made["url"] == f"{user.url}/#/shared/{made['token']}"


async def test_by_default_only_the_organisation_reads_a_share(stack):
    ada, bob = await member(stack, "acme"), await member(stack, "acme", "bob")
    made = await share(ada, (await ada.ask("hello")).chat_id)
    path = f"/v1/shared/{made['token']}"
    assert (await read(stack, made)).status_code == 401
    assert len((await bob.get(path))["messages"]) == 2
    for outsider in (await member(stack, "other"), stack.user("ada", admin=True)):
        assert await outsider.refusal("GET", path) == (404, "not_found")
    assert await bob.refusal("DELETE", f"/v1/shares/{made['id']}") == (404, "not_found")


@pytest.mark.parametrize("how", ["share", "answer", "question", "chat", "purge"])
async def test_deleting_a_share_or_what_it_shows_revokes_it_for_good(stack, user, how):
    turn = await user.ask("hello")
    made = await share(user, turn.chat_id, audience="anyone")
    later = await user.ask("not shown", chat_id=turn.chat_id)
    await user.delete(f"/v1/messages/{later.question_id}")
    assert (await read(stack, made)).status_code == 200

    path = {
        "share": f"/v1/shares/{made['id']}",
        "answer": f"/v1/messages/{turn.answer_id}",
        "question": f"/v1/messages/{turn.question_id}",
    }.get(how, f"/v1/chats/{turn.chat_id}")
    await user.delete(path, **{"purge": True} if how == "purge" else {})
    if how not in ("share", "purge"):
        await user.post(f"{path}/restore")
    assert (await read(stack, made)).status_code == 404
    assert (await user.get("/v1/shares"))["items"] == []
    acts = await stack.sql.fetch(
        "SELECT actor, action FROM audit_log WHERE target = $1 ORDER BY id", made["id"]
    )
    assert [tuple(act) for act in acts] == [(user.id, "share.create"), (user.id, "share.revoke")]


async def test_shares_are_listed_until_they_expire(stack, user):
    one, two = (await user.ask("one")).chat_id, (await user.ask("two")).chat_id
    made = [await share(user, chat, audience="anyone", expires_in=3600) for chat in (one, two, one)]
    page = await user.get("/v1/shares", limit=2)
    rest = await user.get("/v1/shares", cursor=page["next_cursor"])
    assert page["items"] + rest["items"] == made[::-1]
    await stack.sql.execute(
        "UPDATE shares SET expires_at = expires_at - interval '1 hour' WHERE id = $1", made[0]["id"]
    )
    assert (await read(stack, made[0])).status_code == 404
    assert (await user.get("/v1/shares", chat_id=one))["items"] == [made[2]]


async def test_a_long_share_comes_in_pages(stack, user, model):
    model.respond = lambda body: "ok"
    chat_id = (await user.post("/v1/chats"))["id"]
    assert await user.refusal("POST", f"/v1/chats/{chat_id}/shares") == (409, "empty_chat")
    for letter in "abc":
        await user.ask(letter, chat_id=chat_id)
    await stack.sql.execute(
        "UPDATE chat_messages SET content = repeat(content, 1100000) WHERE content IN ('a', 'b', 'c')"
    )
    made = await share(user, chat_id, audience="anyone")
    first = await read(stack, made)
    second = await read(stack, made, cursor=first.json()["next_cursor"])
    assert [[text[0] for _, text in said(page)] for page in (first, second)] == [[*"aob"], [*"oco"]]
    assert second.json()["next_cursor"] is None


async def test_the_operator_bounds_shares_and_can_close_those_for_anyone(stack, user):
    chat_id = (await user.ask("hello")).chat_id
    made = await share(user, chat_id, audience="anyone")
    strict = await stack.add_gateway(
        shares_for_anyone=False, user_shares=2, public_url="https://chat.example"
    )
    user, path = user.at(strict.url), f"/v1/chats/{chat_id}/shares"
    assert await user.refusal("POST", path, json={"audience": "anyone"}) == (403, "audience_not_allowed")
    assert (await stack.http.get(f"{strict.url}/v1/shared/{made['token']}")).status_code == 401
    assert (await share(user, chat_id))["url"].startswith("https://chat.example/#/shared/")
    assert await user.refusal("POST", path) == (429, "share_limit")
