"""A send to an idle chat is accepted by one statement, which must hold every rule that a transaction does."""

import asyncio
from uuid import UUID, uuid4

import asyncpg
import pytest

from shared.keys import create_key
from tests.support.client import Client
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    """Two gateways and no worker, so every turn that is accepted stays live."""
    settings = await new_settings(**stack_settings(scripted_model), jwt_org_claim="org_id", user_live_turns=4)
    async with Stack(settings) as stack:
        for _ in range(2):
            await stack.add_gateway()
        yield stack


@pytest.fixture(scope="module")
async def working_stack(new_settings, scripted_model):
    async with Stack(await new_settings(**stack_settings(scripted_model))) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


async def send_at_once(stack, senders, headers=None):
    """Each sender is a user and a chat. Gives the responses."""
    return await asyncio.gather(
        *(
            user.at(stack.gateways[number % 2].url).request(
                "POST", "/v1/turns", headers, json={"chat_id": chat_id, "message": "hi", "stream": False}
            )
            for number, (user, chat_id) in enumerate(senders)
        )
    )


async def with_a_chat(user):
    return user, (await user.post("/v1/chats"))["id"]


def statuses(responses):
    return sorted(response.status_code for response in responses)


async def test_sends_at_once_to_one_chat_start_one_turn(stack, user):
    assert statuses(await send_at_once(stack, [await with_a_chat(user)] * 12)) == [202] + [409] * 11


async def test_sends_at_once_with_one_key_get_one_turn(stack, user):
    responses = await send_at_once(stack, [await with_a_chat(user)] * 12, {"Idempotency-Key": "once"})
    assert len({response.json()["id"] for response in responses}) == 1


async def test_sends_at_once_stay_within_the_users_limit(stack, user):
    senders = [await with_a_chat(user) for _ in range(12)]
    assert statuses(await send_at_once(stack, senders)) == [202] * 4 + [429] * 8


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"live_turns": 3}, [202] * 3 + [429] * 9),
        ({"turns_per_minute": 5}, [202] * 5 + [429] * 7),
        ({"tokens_per_day": 0}, [429] * 12),
        ({"cost_per_month": 0}, [429] * 12),
        ({"models": []}, [403] * 12),
    ],
)
async def test_sends_at_once_stay_within_the_organisations_limits(stack, limits, expected):
    gateway, [org] = stack.gateways[0], limits
    async with gateway.app.state.gateway.db.transaction() as conn:
        operator = Client(stack.http, gateway.url, "root", await create_key(conn, "root", admin=True))
    await operator.call("PUT", f"/v1/orgs/{org}/limits", json=limits)
    senders = [await with_a_chat(stack.user(org=org)) for _ in range(12)]
    assert statuses(await send_at_once(stack, senders)) == expected


async def test_sends_that_wait_for_a_lock_hold_up_no_other_user(stack, user):
    stuck, other = await with_a_chat(user), await with_a_chat(stack.user())
    waiting = "SELECT count(*) >= 4 FROM pg_locks WHERE NOT granted"
    holder = await asyncpg.connect(stack.settings.database_url)
    async with holder.transaction():
        await holder.execute("SELECT FROM chats WHERE user_id = $1 FOR UPDATE", user.id)
        sends = asyncio.ensure_future(send_at_once(stack, [stuck] * 8))
        await eventually(lambda: holder.fetchval(waiting))
        assert statuses(await send_at_once(stack, [other])) == [202]
    await holder.close()
    assert statuses(await sends) == [202] + [409] * 7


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


@pytest.mark.parametrize(
    "route", ["/v1/turns", "/v1/chat/completions", "/v1/responses", "/api/ag-ui", "/api/ai-sdk", "/api/chat"]
)
async def test_two_statements_write_before_the_first_token(working_stack, model, monkeypatch, route):
    user, messages, last = working_stack.user(), [], {}

    async def ask(text):
        messages.append({"id": str(uuid4()), "role": "user", "content": text})
        assert (await user.request("POST", route, json=body_for(route, messages, last))).is_success
        messages.append({"id": str(uuid4()), "role": "assistant", "content": f"echo: {text}"})
        [chat] = (await user.get("/v1/chats"))["items"]
        stored = (await user.get(f"/v1/chats/{chat['id']}/messages"))["items"]
        assert [each["content"] for each in stored] == [each["content"] for each in messages]
        last.update(chat_id=chat["id"], response_id=f"resp_{UUID(stored[-1]['turn_id']).hex}")

    await ask("Learn the prompt's size.")
    await ask("Learn that this client keeps a list. Ça va?")
    requests_before = []

    def counted(method):
        async def run(connection, *arguments, **options):
            if any(word in arguments[0] for word in ("json_to_record", "INSERT INTO ledger", "advisory")):
                requests_before.append(len(model.requests))
            return await method(connection, *arguments, **options)

        return run

    for name in ("fetch", "fetchmany", "execute"):
        monkeypatch.setattr(asyncpg.Connection, name, counted(getattr(asyncpg.Connection, name)))
    await ask("Again.")
    assert requests_before == [2, 2]


async def test_a_turn_that_calls_no_model_leaves_no_row_in_the_ledger(new_stack, model):
    stack = await new_stack(workers=0)
    user = stack.user()
    turn = await user.post("/v1/turns", message="hi", stream=False)
    await stack.sql.execute("""UPDATE turns SET spec = spec || '{"agent": "retired"}'""")
    await stack.add_worker()
    assert (await user.replay(turn["id"])).last["code"] == "unknown_agent"
    assert await stack.sql.fetchval("SELECT count(*) FROM ledger") == 0
