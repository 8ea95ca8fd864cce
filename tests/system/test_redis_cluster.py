"""The event bus on a Redis Cluster, through a resharding and a failover."""

import asyncio
import os
import signal
from uuid import uuid4

import pytest
from redis.crc import key_slot

from shared.bus.nodes import Nodes
from shared.bus.turn_log import START, Batch, LogWriter, channel
from tests.support.redis_cluster import RedisCluster
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually
from tests.system.events.helpers import feed_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    async with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, cluster):
    async with Stack(await new_settings(**stack_settings(scripted_model), events_url=cluster.url)) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


def slot_of(turn):
    return key_slot(channel(turn.turn_id))


async def test_a_turns_events_go_through_one_shard_and_are_erased_there(stack, user, model, cluster):
    model.script(["one", asyncio.Event()])
    async with user.start("hi") as turn:
        await turn.until_answer("one")
        name, (primary, _) = channel(turn.turn_id).decode(), await cluster.holders(slot_of(turn))
        subscribed = [each for each in cluster.members if name in await each.client.pubsub_shardchannels()]
        assert subscribed == [primary]
        assert await primary.client.llen(name) == 1
        assert await stack.redis.keys("anabranch:turn:*") == []
        assert (await user.abort(turn.turn_id))["status"] == "aborted"
        assert (await turn.finish()).of("reset") == []
    assert (await user.replay(turn.turn_id)).types == turn.types

    await user.delete(f"/v1/chats/{turn.chat_id}", purge=True)
    assert not await primary.client.exists(name)
    assert (await stack.http.get(f"{user.url}/readyz")).json()["checks"]["redis"] == "ok"


async def test_the_feed_tells_of_a_turns_end(user):
    async with feed_of(user) as feed:
        await feed.next("turn.done", turn_id=(await user.ask("hi")).turn_id)


async def test_a_stream_goes_on_while_its_slot_moves(user, model, cluster):
    during, after, end = asyncio.Event(), asyncio.Event(), asyncio.Event()
    model.script(["before", during, " during", after, " after", end])
    async with asyncio.timeout(20), user.start("hi") as turn:
        await turn.until_answer("before")
        source, _ = await cluster.holders(slot_of(turn))
        target = next(each for each in await cluster.primaries() if each is not source)
        async with cluster.moving(slot_of(turn), source, target):
            during.set()
            name = channel(turn.turn_id)

            async def has_followed():
                async with target.client.pipeline(transaction=False) as asking:
                    return (await asking.execute_command("ASKING").llen(name).execute())[1] == 2

            await eventually(has_followed)
        after.set()
        await turn.until_answer("before during after")
        assert name.decode() in await target.client.pubsub_shardchannels()
        end.set()
        await turn.finish()
    assert (turn.last["type"], turn.of("reset")) == ("turn_done", [])


async def test_a_primary_that_is_away_fails_only_its_own_turns(cluster):
    await eventually(cluster.is_whole)
    bus = Nodes(cluster.url)
    await bus.read_slots()
    batches = [Batch(channel(uuid4()), *START, [b"{}"], False) for _ in range(60)]
    away = bus.node_for(batches[0].channel)
    away.is_unavailable = True
    verdicts = await LogWriter(bus, 60).append(batches)
    await bus.close()
    its_own = [place for place, each in enumerate(batches) if bus.node_for(each.channel) is away]
    assert verdicts == dict.fromkeys(its_own, "unreachable")
    assert len(its_own) < len(batches)


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL], ids=["hangs", "dies"])
async def test_a_stream_goes_on_after_its_primary(user, model, cluster, fate):
    await eventually(cluster.is_whole, seconds=30)
    model.script(["before", after := asyncio.Event(), " after", end := asyncio.Event()])
    async with asyncio.timeout(30), user.start("hi") as turn:
        await turn.until_answer("before")
        primary, replica = await cluster.holders(slot_of(turn))
        os.kill(primary.pid, fate)
        try:
            after.set()
            await turn.until_answer("before after")
            assert replica.running and (await replica.client.role())[0] == "master"
        finally:
            if fate == signal.SIGSTOP:
                os.kill(primary.pid, signal.SIGCONT)
        end.set()
        assert (await turn.finish()).last["type"] == "turn_done"
