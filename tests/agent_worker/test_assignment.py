"""A turn is claimed for a worker as it is accepted. Whether or not it reaches that worker, it runs once."""

import asyncio
from functools import partial

from shared.backends import open_backends
from shared.bus.commands import execute
from shared.turns import assignment
from shared.turns.assignment import channel_of, return_to_queue
from tests.support.proxy import Link
from tests.support.waiting import eventually

TAKES_TURNS = "SELECT id FROM workers WHERE takes_turns_until > now()"


async def ran_once_and_cost_one_call(stack, turn):
    row = await stack.sql.fetchrow("SELECT attempt, lost_attempts FROM turns WHERE id = $1", turn.turn_id)
    calls = await stack.sql.fetch("SELECT status FROM ledger WHERE turn_id = $1", turn.turn_id)
    return (turn.answer, tuple(row), [each["status"] for each in calls]) == ("echo: hi", (1, 0), ["done"])


async def is_subscribed(stack):
    worker_id = await stack.sql.fetchval(TAKES_TURNS)
    return worker_id and (await stack.redis.pubsub_numsub(channel_of(worker_id)))[0][1]


async def add_dead_worker(stack):
    """Adds the row of a worker that has died just after it renewed its lease."""
    await stack.sql.execute("""
        INSERT INTO workers (id, lease_until, takes_turns_until, terms, preamble_tokens)
        VALUES (gen_random_uuid(), now(), 'infinity', '{"scripted": {
            "budget": 1000, "max_bytes": 9000, "enough_bytes": 9000, "with_reasoning": false
        }}', '{}')
    """)


async def test_a_worker_that_has_just_died_is_assigned_one_turn_which_another_takes_over(new_stack, model):
    stack = await new_stack(workers=0, lease_seconds=1)
    await add_dead_worker(stack)
    async with stack.user().start("first") as first, stack.user().start("hi") as second:
        await stack.add_worker()
        await first.finish()
        await second.finish()
    assert first.answer == "echo: first"
    assert await ran_once_and_cost_one_call(stack, second)
    assert len(model.requests) == 2


async def test_a_claim_that_arrives_though_redis_counts_no_receiver_is_run_once(
    new_stack, model, monkeypatch
):
    """Redis does not count a subscriber that is on a replica, as one is for a while after a failover."""

    async def uncounted(*arguments, **options):
        await execute(*arguments, **options)
        await eventually(lambda: model.requests)
        return [0]

    stack = await new_stack(lease_seconds=60)
    await eventually(partial(is_subscribed, stack))
    monkeypatch.setattr(assignment, "execute", uncounted)
    model.script([release := asyncio.Event(), "echo: hi"])
    async with stack.user().start("hi") as turn:
        release.set()
        await turn.finish()
    assert await ran_once_and_cost_one_call(stack, turn)
    assert len(model.requests) == 1


async def test_a_turn_that_is_returned_late_keeps_the_attempt_that_has_begun_since(new_stack, model):
    stack = await new_stack(workers=0)
    model.script(["echo: ", release := asyncio.Event(), "hi"])
    async with stack.user().start("hi") as turn, open_backends(stack.settings) as backends:
        await stack.add_worker()
        await turn.until_answer("echo: ")
        await return_to_queue(backends, *await stack.sql.fetchrow("SELECT id, worker_id FROM turns"))
        release.set()
        await turn.finish()
    assert await ran_once_and_cost_one_call(stack, turn)
    assert len(model.requests) == 1


async def test_a_claim_that_is_too_large_to_send_goes_through_the_queue(new_stack, monkeypatch):
    monkeypatch.setattr(assignment, "_MAX_CLAIM_CHARACTERS", 10)
    stack = await new_stack(lease_seconds=600)
    await eventually(partial(is_subscribed, stack))
    assert await ran_once_and_cost_one_call(stack, await stack.user().ask("hi"))


async def test_a_worker_that_stops_returns_the_turns_that_never_reached_it(new_stack, monkeypatch):
    async def lost(*arguments, **options):
        return [1]

    stack = await new_stack(workers=0, lease_seconds=600)
    worker = await stack.add_worker()
    await eventually(partial(is_subscribed, stack))
    monkeypatch.setattr(assignment, "execute", lost)
    async with stack.user().start("hi") as turn:
        await worker.stop()
        assert not await stack.sql.fetchval(TAKES_TURNS)
        await stack.add_worker()
        await turn.finish()
    assert await ran_once_and_cost_one_call(stack, turn)


async def test_a_claim_that_arrives_late_is_not_run_a_second_time(new_stack, model):
    stack = await new_stack(workers=0)
    async with Link(stack.settings.redis_url) as redis:
        worker = await stack.add_worker(redis_url=redis.url)
        await eventually(partial(is_subscribed, stack))
        redis.freeze()
        turn = await stack.user().ask("hi")
        redis.mend()
        # This one's claim arrives behind the first one's.
        await stack.user().ask("again")
        await worker.stop()
    assert await ran_once_and_cost_one_call(stack, turn)
    assert len(model.requests) == 2


async def test_a_worker_that_has_just_become_full_returns_the_turn_to_the_queue(new_stack, model):
    stack = await new_stack(worker_turns=1, lease_seconds=60)
    await eventually(lambda: stack.sql.fetchval(TAKES_TURNS))
    user = stack.user()
    model.script(["busy", release := asyncio.Event()])
    async with user.start("first") as first:
        await first.until_answer("busy")
        async with user.start("hi") as turn:
            await eventually(lambda: stack.sql.fetchval("SELECT count(*) FROM turns WHERE status = 'queued'"))
            release.set()
            await turn.finish()
    assert await ran_once_and_cost_one_call(stack, turn)
