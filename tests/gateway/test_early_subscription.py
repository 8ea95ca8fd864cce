"""A gateway subscribes to a turn's channel before it stores the turn."""

import asyncio
from uuid import UUID, uuid4

import pytest

from gateway.turn_store import own_turn
from shared.bus.turn_log import channel
from tests.support.waiting import eventually


async def subscribers(stack, turn_id):
    return (await stack.redis.pubsub_numsub(channel(turn_id)))[0][1]


async def test_a_subscription_that_no_reader_takes_lapses(stack):
    turn_id = uuid4()
    stack.gateways[0].app.state.gateway.relay.expect(turn_id)
    await eventually(lambda: subscribers(stack, turn_id))

    async def has_lapsed():
        return not await subscribers(stack, turn_id)

    await eventually(has_lapsed)


@pytest.mark.parametrize("is_late", [False, True], ids=["subscribed in time", "subscribed late"])
async def test_text_from_before_the_reader_opens_arrives_though_no_event_follows(stack, user, model, is_late):
    speak, finish = asyncio.Event(), asyncio.Event()
    model.script([speak, "Hi", finish])
    turn_id = UUID((await user.post("/v1/turns", message="hi", stream=False))["id"])
    gateway = stack.gateways[0].app.state.gateway
    async with gateway.db.connection() as conn:
        turn = await own_turn(conn, None, turn_id)

    async def subscribe():
        gateway.relay.expect(turn_id)
        await eventually(lambda: subscribers(stack, turn_id))

    async def is_unsubscribed():
        return not await subscribers(stack, turn_id)

    await eventually(is_unsubscribed)
    if not is_late:
        await subscribe()
    speak.set()
    await eventually(lambda: stack.redis.llen(channel(turn_id)))
    if is_late:
        await subscribe()

    with gateway.relay.reader(turn, None, None) as reader:
        await reader.read()
        assert [frame.event.text for frame in await asyncio.wait_for(reader.read(), 10)] == ["Hi"]
    finish.set()
