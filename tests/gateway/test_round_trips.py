"""Before the model is called, a request takes one statement to be accepted, and at most one read.

That statement also claims the turn, so the worker needs none.
"""

from uuid import UUID, uuid4

import pytest

from gateway.auth.keys import create_key
from tests.support.client import Client
from tests.support.stack import Stack, stack_settings
from tests.support.statements import statements_of
from tests.support.waiting import eventually

LIMITS = {"live_turns": 50, "turns_per_minute": 500, "tokens_per_day": 10**7, "models": ["scripted"]}
# For each route, what it reads before the accept: for a new chat, and for one that goes on.
READS = {
    "/v1/turns": ([], []),
    "/api/chat": ([], []),
    "/v1/chat/completions": ([], ["turns_for_question"]),
    "/v1/responses": ([], ["find_ended_turn"]),
    "/api/ag-ui": (["match_list"], ["match_list"]),
    "/api/ai-sdk": (["match_list"], ["match_list"]),
}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    """It has several agents and models, so each turn's are chosen by its chat."""
    choices = {"agents": {"billing": {}}, "models": {"scripted": {}, "other": {}}}
    async with Stack(await new_settings(**stack_settings(scripted_model), **choices)) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


async def user_with_key(stack, name, **options):
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        return Client(stack.http, stack.gateways[0].url, name, await create_key(conn, name, **options))


async def member_with_key(stack):
    """Makes a user with an API key that the gateway has seen, in an organisation with limits."""
    org, operator = uuid4().hex, await user_with_key(stack, "root", admin=True)
    await operator.call("PUT", f"/v1/orgs/{org}/limits", json=LIMITS)
    member = await user_with_key(stack, "ada", org=org)
    await member.get("/v1/chats")
    return member


def body_for(route, messages, last):
    """Gives the request that asks the last of the messages, after the stored answer `last`."""
    text = messages[-1]["content"]
    return {
        "/v1/turns": {"message": text, "chat_id": last.get("chat_id")},
        "/v1/chat/completions": {"messages": messages},
        "/v1/responses": {"input": text, "previous_response_id": last.get("response_id")},
        "/api/ag-ui": {"threadId": "thread", "runId": "run", "messages": messages},
        "/api/ai-sdk": {
            "id": "thread",
            "messages": [each | {"parts": [{"type": "text", "text": each["content"]}]} for each in messages],
        },
        "/api/chat": {"message": text, "sessionId": "thread"},
    }[route]


@pytest.mark.parametrize("has_key", [False, True], ids=["jwt", "key and limits"])
@pytest.mark.parametrize("route", READS)
async def test_one_statement_accepts_a_turn_in_a_new_chat_and_in_an_old_one(stack, model, route, has_key):
    user, messages, last = await member_with_key(stack) if has_key else stack.user(), [], {}
    # The worker learns the size of the agent's prompt from its first turn.
    await stack.user().post("/v1/turns", message="Hello", stream=False, wait=30)
    await eventually(lambda: stack.sql.fetchval("SELECT preamble_tokens <> '{}' FROM workers"))

    async def ask(text):
        messages.append({"id": str(uuid4()), "role": "user", "content": text})
        with statements_of(request_id := uuid4().hex, model) as statements:
            body = body_for(route, messages, last)
            assert (await user.request("POST", route, {"X-Request-Id": request_id}, json=body)).is_success
        messages.append({"id": str(uuid4()), "role": "assistant", "content": f"echo: {text}"})
        [chat] = (await user.get("/v1/chats"))["items"]
        stored = (await user.get(f"/v1/chats/{chat['id']}/messages"))["items"]
        assert [each["content"] for each in stored] == [each["content"] for each in messages]
        last.update(chat_id=chat["id"], response_id=f"resp_{UUID(stored[-1]['turn_id']).hex}")
        return statements

    new_chat, old_chat = ([*reads, "accept_turn"] for reads in READS[route])
    assert [await ask(text) for text in ("Hello.", "Ça va?", "Again.")] == [new_chat, old_chat, old_chat]
