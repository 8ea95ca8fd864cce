"""The checks of a new turn hold when requests come at once, and a held lock delays only its own user."""

import asyncio

import asyncpg
import pytest

from gateway.auth.keys import create_key
from tests.support.client import Client
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

PRICED = {"scripted": {"prices": {"prompt": 1, "completion": 1}}}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    """Two gateways and no worker, so every turn that is accepted stays live."""
    settings = await new_settings(
        **stack_settings(scripted_model), models=PRICED, jwt_org_claim="org_id", user_live_turns=4
    )
    async with Stack(settings) as stack:
        for _ in range(2):
            await stack.add_gateway()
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


async def test_a_turn_that_calls_no_model_leaves_no_row_in_the_ledger(new_stack, model):
    stack = await new_stack(workers=0)
    user = stack.user()
    turn = await user.post("/v1/turns", message="hi", stream=False)
    await stack.sql.execute("""UPDATE turns SET spec = spec || '{"agent": "retired"}'""")
    await stack.add_worker()
    assert (await user.replay(turn["id"])).last["code"] == "unknown_agent"
    assert await stack.sql.fetchval("SELECT count(*) FROM ledger") == 0


@pytest.mark.parametrize("chat_exists", [False, True])
async def test_one_list_sent_many_times_at_once_is_one_turn(stack, user, chat_exists):
    """All are placed from the same state of the chat, so all but the first find their placement stale."""
    if chat_exists:
        chat = await user.post("/v1/chats")
        await stack.sql.execute("UPDATE chats SET key = 'thread' WHERE uid = $1", chat["id"])
    body = {"sessionId": "thread", "messages": [{"id": "first", "role": "user", "content": "hi"}]}
    headers = {"Authorization": f"Bearer {user.token}"}

    async def send(gateway):
        request = {"json": body | {"on_disconnect": "continue"}, "headers": headers}
        async with stack.http.stream("POST", f"{gateway.url}/api/chat", **request) as response:
            return response.status_code

    assert await asyncio.gather(*map(send, stack.gateways * 6)) == [200] * 12
    turns = await stack.sql.fetch("SELECT status FROM turns WHERE user_id = $1", user.id)
    assert [turn["status"] for turn in turns] == ["queued"]
