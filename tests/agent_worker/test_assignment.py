"""A turn is claimed for a worker as it is accepted. If that worker never gets it, the turn loses nothing."""

import asyncio

from shared.turns.assignment import channel_of
from tests.support.proxy import Link
from tests.support.waiting import eventually

TAKES_TURNS = "SELECT id FROM workers WHERE takes_turns_until > now()"


async def ran_once_and_cost_one_call(stack, turn):
    row = await stack.sql.fetchrow("SELECT attempt, lost_attempts FROM turns WHERE id = $1", turn.turn_id)
    calls = await stack.sql.fetch("SELECT status FROM ledger WHERE turn_id = $1", turn.turn_id)
    return (turn.answer, tuple(row), [each["status"] for each in calls]) == ("echo: hi", (1, 0), ["done"])


async def test_a_turn_that_is_assigned_to_a_worker_which_has_just_died_goes_to_another(new_stack):
    stack = await new_stack(workers=0)
    await stack.sql.execute("""
        INSERT INTO workers (id, lease_until, takes_turns_until, terms, preamble_tokens)
        VALUES (gen_random_uuid(), 'infinity', 'infinity', '{"scripted": {
            "budget": 1000, "max_bytes": 9000, "enough_bytes": 9000, "with_reasoning": false
        }}', '{}')
    """)
    async with stack.user().start("hi") as turn:
        assert await stack.sql.fetchval("SELECT status FROM turns") == "queued"
        await stack.add_worker()
        await turn.finish()
    assert await ran_once_and_cost_one_call(stack, turn)


async def test_a_claim_that_arrives_late_is_not_run_a_second_time(new_stack, model):
    stack = await new_stack(workers=0)
    async with Link(stack.settings.redis_url) as redis:
        worker = await stack.add_worker(redis_url=redis.url)
        channel = channel_of(await eventually(lambda: stack.sql.fetchval(TAKES_TURNS)))

        async def is_subscribed():
            return (await stack.redis.pubsub_numsub(channel))[0][1]

        await eventually(is_subscribed)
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
