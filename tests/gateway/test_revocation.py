"""What a key opened ends when the key is revoked."""

import asyncio
from uuid import uuid4

import httpx
import pytest

from anabranch.testing.steps import Call
from gateway.auth.keys import create_key, revoke_key
from tests.support.client import Client, Transcript


async def user_with_key(stack, user_id):
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        return Client(stack.http, stack.gateways[0].url, user_id, await create_key(conn, user_id))


async def revoke(stack, user):
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        assert await revoke_key(conn, user.token)


async def breaks(lines):
    with pytest.raises(httpx.RemoteProtocolError):
        async with asyncio.timeout(8):
            async for _ in lines:
                pass


async def test_a_revoked_keys_streams_break_and_the_turn_goes_on_for_another_key(stack, model):
    leaked, kept = [await user_with_key(stack, "ada") for _ in range(2)]
    model.script(["before", (go_on := asyncio.Event()), " after"])
    body = {"message": "Hello", "on_disconnect": "abort"}
    headers = {"Authorization": f"Bearer {leaked.token}"}
    async with stack.http.stream("POST", f"{leaked.url}/v1/turns", json=body, headers=headers) as sent:
        (turn := Transcript()).attach(sent)
        await turn.until_answer("before")
        path = f"/v1/turns/{turn.turn_id}"
        leaked_url, kept_url = [each.url + (await each.get(path))["events_url"] for each in (leaked, kept)]
        async with (
            stack.http.stream("GET", f"{leaked.url}{path}/events", headers=headers) as by_key,
            stack.http.stream("GET", leaked_url) as by_token,
            stack.http.stream("GET", kept_url) as by_kept_token,
        ):
            await revoke(stack, leaked)
            await breaks(by_key.aiter_lines())
            await breaks(by_token.aiter_lines())
            with pytest.raises(httpx.RemoteProtocolError):
                await asyncio.wait_for(turn.next(), 8)

            go_on.set()
            (whole := Transcript()).attach(by_kept_token)
            assert ((await whole.finish()).last["type"], whole.answer) == ("turn_done", "before after")
    assert (await stack.http.get(leaked_url)).status_code == 401


async def test_a_dialects_stream_breaks_too(stack, model):
    user = await user_with_key(stack, "grace")
    model.script(["before", asyncio.Event()])
    request = {"json": {"message": "Hello"}, "headers": {"Authorization": f"Bearer {user.token}"}}
    async with stack.http.stream("POST", f"{user.url}/api/chat", **request) as response:
        await revoke(stack, user)
        await breaks(response.aiter_lines())


async def test_erasing_a_user_ends_their_streams_and_tokens(stack, model):
    user = await user_with_key(stack, "erased")
    model.script(["before", asyncio.Event()])
    url = user.url + (await user.post("/v1/turns", message="Hello", stream=False))["events_url"]
    async with stack.http.stream("GET", url) as response:
        (turn := Transcript()).attach(response)
        await turn.until_answer("before")
        await stack.user(admin=True).delete("/v1/users/erased")
        assert (await asyncio.wait_for(turn.finish(), 8)).last["type"] == "aborted"
    assert (await stack.http.get(url)).status_code == 401


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/turns", {"message": "Hello"}),
        ("/v1/turns", {"message": "Hello", "model": "unknown"}),
        ("/v1/turns", {"unknown": "field"}),
        ("/v1/turns?unknown=parameter", {"message": "Hello"}),
        ("/api/chat", {"messages": [{"id": "first", "role": "user", "content": "Hello"}]}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
    ],
    ids=["send", "refusal", "bad body", "bad query", "repeat", "history"],
)
async def test_a_key_that_the_gateway_knows_is_refused_as_soon_as_it_is_revoked(stack, model, route, body):
    user = await user_with_key(stack, uuid4().hex)
    assert (await user.request("POST", route, json=body)).status_code != 401
    calls_before = len(model.requests)
    await revoke(stack, user)
    response = await user.request("POST", route, json=body)
    assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_key")
    assert len(model.requests) == calls_before


async def test_a_revoked_key_cannot_resume_a_turn(stack, model):
    leaked, kept = [await user_with_key(stack, "resumer") for _ in range(2)]
    model.script([Call("ask")])
    body = {"messages": [{"role": "user", "content": "Hello"}], "tools": [{"function": {"name": "ask"}}]}
    first = await leaked.post("/v1/chat/completions", **body)
    answer = first["choices"][0]["message"]
    body["messages"] += [
        answer,
        {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": "1"},
    ]
    await revoke(stack, leaked)
    assert (await leaked.request("POST", "/v1/chat/completions", json=body)).status_code == 401
    assert (await kept.get(f"/v1/turns/{first['anabranch']['turn_id']}"))["status"] == "waiting"
