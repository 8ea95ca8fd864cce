"""Takeovers, fences and outages. A worker whose links are cut is, to everyone else, a dead one."""

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from uuid import UUID

import pytest
from sqlalchemy import delete, func, insert, text

from agent_worker.tools.tool import Effect, ToolResult, Write
from anabranch.testing.steps import Break, Call, Think
from shared.db.tables import last_sweep
from shared.errors import Invalid
from shared.turns.sweep import Sweep
from tests.support.proxy import Link
from tests.support.stack import sent
from tests.support.tools import Probe
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

LEASE = 2


@asynccontextmanager
async def distant_worker(stack):
    async with Link(stack.settings.database_url) as postgres, Link(stack.settings.redis_url) as redis:
        worker = await stack.add_worker(database_url=postgres.url, redis_url=redis.url)
        yield postgres, redis
        postgres.mend()
        redis.mend()
        await worker.stop()


def counting_write(name, refuse=False):
    async def apply(conn):
        await conn.execute(
            text("INSERT INTO secrets VALUES ('write ' || gen_random_uuid(), :name)"), {"name": name}
        )
        if refuse:
            raise Invalid("no_room", "There is no room.")
        return ToolResult(f"{name} is written")

    return Write(apply, after_commit=lambda: asyncio.sleep(0))


async def writes(stack):
    return [
        row["value"] for row in await stack.sql.fetch("SELECT value FROM secrets WHERE name LIKE 'write %'")
    ]


async def test_the_next_attempt_goes_on_from_the_last_commit_and_the_old_one_changes_nothing(
    new_stack, model
):
    stack = await new_stack(workers=0, lease_seconds=LEASE)
    user = stack.user()
    old_goes_on, new_goes_on = asyncio.Event(), asyncio.Event()
    model.script(
        ["Kept.", Call("current_time")], ["Lost", old_goes_on, " zombie"], ["Found", new_goes_on, "."]
    )
    async with distant_worker(stack) as links, user.start("hi") as turn:
        await turn.until_answer("Kept.\n\nLost")
        for link in links:
            link.freeze()
        await stack.add_worker()
        await turn.until_answer("Kept.\n\nFound")

        old_goes_on.set()
        for link in links:
            link.mend()
        await stack.workers[0].stop()
        new_goes_on.set()
        await turn.finish()

    assert (turn.answer, turn.result["rounds"], len(turn.of("reset"))) == ("Kept.\n\nFound.", 2, 1)
    assert sent(model.requests[2]) == sent(model.requests[1])
    assert [each["role"] for each in await user.messages(turn.chat_id)] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert "zombie" not in str(turn.events) + str((await user.replay(turn.turn_id)).events)
    ledger = await stack.sql.fetch("SELECT status, estimated FROM ledger ORDER BY created_at")
    assert [tuple(row) for row in ledger] == [("done", False), ("lost", True), ("done", False)]


async def test_the_fence_holds_when_the_old_worker_finishes_before_it_learns_anything(new_stack, model):
    stack = await new_stack()
    user = stack.user()
    model.script(["old", release := asyncio.Event()])
    async with user.start("hi") as turn:
        await turn.until_answer("old")
        async with stack.sql.acquire() as conn, conn.transaction():
            # The worker's ending waits for this lock, and finds the turn taken when it gets it.
            await conn.execute("SELECT FROM chats FOR UPDATE")
            release.set()
            await eventually(lambda: stack.sql.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
            await conn.execute("UPDATE turns SET attempt = 2, status_since = now() + interval '1 hour'")
        await stack.workers[0].stop()
    assert await user.texts(turn.chat_id) == ["hi"]
    assert await stack.sql.fetchval("SELECT status FROM turns") == "running"


async def test_after_a_takeover_only_harmless_calls_are_repeated(new_stack, model):
    stack = await new_stack()
    user = stack.user()
    read, pay = Probe("read", held=True), Probe("pay", Effect.OUTSIDE, held=True)
    write = Probe("write", Effect.WRITE, outcome=counting_write("note"))
    stack.offer(read.tool, pay.tool, write.tool)
    model.script([Call("write"), Call("pay"), Call("read")], "Done.")
    async with user.start("hi") as turn:
        await eventually(lambda: read.calls and pay.calls)
        await stack.add_worker()
        stack.offer(read.tool, pay.tool, write.tool)
        await stack.workers[0].stop()
        read.release.set()
        await turn.finish()

    assert (read.calls, pay.calls, write.calls, await writes(stack)) == (2, 1, 1, ["note"])
    results = [content for role, content in sent(model.requests[1]) if role == "tool"]
    assert (
        results[0] == "note is written"
        and "outcome is unknown" in results[1]
        and results[2] == "read is done"
    )
    assert await stack.sql.fetchval("SELECT lost_attempts FROM turns") == 0


async def test_a_commit_whose_reply_is_lost_is_not_made_twice(new_stack, model):
    stack = await new_stack(workers=0)
    user = stack.user()
    model.script([Call("write")], ["Do", release := asyncio.Event(), "ne."])
    async with distant_worker(stack) as (postgres, _):
        stack.offer(Probe("write", Effect.WRITE, outcome=counting_write("note")).tool)
        postgres.lose_the_reply_to(b"note is written", then=b"COMMIT")
        async with user.start("hi") as turn:
            await turn.until_answer("Do")
            postgres.lose_the_reply_to(b"tool_stats", then=b"tool_stats")
            release.set()
            await turn.finish()
    assert await writes(stack) == ["note"]
    assert await user.texts(turn.chat_id) == ["hi", "", "note is written", "Done."]


async def test_a_step_whose_reply_is_lost_is_stored_and_billed_once(new_stack, model):
    stack = await new_stack(workers=0)
    user = stack.user()
    model.script(["Looking.", Call("read")], "Done.")
    async with distant_worker(stack) as (postgres, _):
        stack.offer(Probe("read").tool)
        postgres.lose_the_reply_to(b"read is done", then=b"read is done")
        turn = await user.ask("hi")
    assert await user.texts(turn.chat_id) == ["hi", "Looking.", "read is done", "\n\nDone."]
    tokens = sum(each.usage["total_tokens"] for each in model.requests)
    assert await stack.sql.fetchval("SELECT sum(tokens) FROM spending") == tokens
    assert (turn.result["usage"]["total_tokens"], len(turn.of("tool_call_result"))) == (tokens, 1)


async def test_a_turn_whose_claim_was_never_heard_of_is_taken_over_from_its_living_worker(new_stack, model):
    stack = await new_stack(workers=0, lease_seconds=1)
    async with Link(stack.settings.database_url) as postgres, stack.user().start("hi") as turn:
        postgres.lose_the_reply_to(b"claim_turn_v1", then=UUID(turn.turn_id).bytes)
        worker = await stack.add_worker(database_url=postgres.url)
        await turn.finish()
        await worker.stop()
    assert turn.answer == "echo: hi"
    assert await stack.sql.fetchval("SELECT lost_attempts FROM turns WHERE id = $1", turn.turn_id) == 1


async def test_a_slow_tools_call_is_stored_and_shown_while_it_runs(new_stack, model):
    stack = await new_stack()
    user, slow = stack.user(), Probe("slow", held=True)
    stack.offer(slow.tool, Probe("quick").tool)
    model.script([Call("slow"), Call("quick")], "Done.")
    async with user.start("hi") as turn:
        assert (await turn.until("tool_call_result"))["name"] == "quick"
        assert await user.texts(turn.chat_id) == ["hi", "", "quick is done"]
        slow.release.set()
        await turn.finish()


async def test_a_snapshot_shows_messages_as_they_are_stored(new_stack, model):
    user = (await new_stack()).user()
    model.script([Think("Hm."), "Looking.", Call("current_time")], ["Lost", Break()], "Done.")
    turn = await user.ask("hi", metadata={"page": 1})
    (reset,) = turn.of("reset")
    assert reset["messages"] == (await user.messages(turn.chat_id))[1:3]


async def test_effects_keep_their_order_and_a_refused_write_is_undone(new_stack, model):
    stack = await new_stack()
    first = Probe("first", Effect.WRITE, held=True, outcome=counting_write("first"))
    refused = Probe("refused", Effect.WRITE, outcome=counting_write("refused", refuse=True))
    stack.offer(first.tool, refused.tool, Probe("read").tool)
    model.script([Call("first"), Call("refused"), Call("read")], "Done.")
    async with stack.user().start("hi") as turn:
        assert (await turn.until("tool_call_result"))["name"] == "read"
        assert refused.calls == 0
        first.release.set()
        await turn.finish()
    results = [(each["content"], each["is_error"]) for each in turn.of("tool_call_result")[1:]]
    assert results == [("first is written", False), ("There is no room.", True)]
    assert await writes(stack) == ["first"]


async def test_a_draining_worker_keeps_its_leases_and_finishes_its_turns(new_stack, model):
    stack = await new_stack(lease_seconds=LEASE, drain_seconds=30)
    user = stack.user()
    model.script(["a", release := asyncio.Event(), "b"])
    async with user.start("hi") as turn:
        await turn.until_answer("a")
        leaving = asyncio.create_task(stack.workers[0].stop())
        first_lease = await stack.sql.fetchval("SELECT lease_until FROM workers")
        await eventually(
            lambda: stack.sql.fetchval("SELECT now() > $1 AND lease_until > now() FROM workers", first_lease)
        )
        assert (await stack.http.get(f"{stack.workers[0].url}/readyz")).json()["status"] == "draining"
        newer = await user.post("/v1/turns", message="not for you", stream=False)
        release.set()
        await asyncio.gather(turn.finish(), leaving)
    assert (turn.answer, await stack.sql.fetchval("SELECT max(attempt) FROM turns")) == ("ab", 1)
    assert (await user.get(f"/v1/turns/{newer['id']}"))["status"] == "queued"


async def test_a_worker_whose_event_loop_is_held_up_keeps_its_lease(new_stack, model):
    stack = await new_stack(lease_seconds=LEASE)
    model.script(["a", release := asyncio.Event(), "b"])
    async with stack.user().start("hi") as turn:
        await turn.until_answer("a")
        held_up_until = await stack.sql.fetchval("SELECT lease_until FROM workers")
        time.sleep(LEASE)  # noqa: ASYNC251
        renewed_until = await stack.sql.fetchval("SELECT lease_until FROM workers")
        release.set()
        await turn.finish()
    assert held_up_until < renewed_until
    assert (turn.answer, await stack.sql.fetchval("SELECT max(attempt) FROM turns")) == ("ab", 1)


async def test_one_process_at_a_time_looks_for_lost_turns(backends, monkeypatch):
    looks = []

    async def requeue(sweep, expired):
        looks.append(1)

    monkeypatch.setattr(Sweep, "_requeue", requeue)
    patient = replace(backends, settings=backends.settings.model_copy(update={"lease_seconds": 600}))
    for seconds_ago, expected in [(100, 1), (1, 0), (400, 0)]:
        looks.clear()
        async with backends.db.connection() as conn:
            ago = func.now() - timedelta(seconds=seconds_ago)
            await conn.execute(delete(last_sweep))
            await conn.execute(insert(last_sweep).values(id=True, swept_at=ago, trusted_from=ago))
        await asyncio.gather(*(Sweep(patient)._sweep() for _ in range(8)))
        assert len(looks) == expected


async def test_the_third_lost_attempt_fails_the_turn(new_stack):
    stack = await new_stack(workers=0, lease_seconds=1)
    claim_and_die = """
        UPDATE turns SET status = 'running', attempt = attempt + 1, worker_id = gen_random_uuid()
        WHERE status = 'queued' RETURNING 1
    """
    async with stack.user().start("poison") as turn:
        for _ in range(3):
            await eventually(lambda: stack.sql.fetchval(claim_and_die))
        await turn.finish()
    assert (turn.last["code"], turn.last["retryable"]) == ("worker_lost", True)


async def test_a_turn_is_not_blamed_for_the_neighbour_that_kills_its_workers(new_stack, model):
    stack = await new_stack(workers=0, lease_seconds=LEASE)
    user, release = stack.user(), asyncio.Event()
    model.respond = lambda body: [release, "Fine."]
    guilty, *others = [await user.post("/v1/turns", message=text, stream=False) for text in "xab"]

    async def statuses():
        return [(await user.get(f"/v1/turns/{turn['id']}"))["status"] for turn in (guilty, *others)]

    async def begun(asked_before, at_least):
        return (await statuses())[0] == "running" and len(model.requests) >= asked_before + at_least

    async def all_lost():
        return "running" not in await statuses()

    for sharing in (3, 3, 1):
        asked_before = len(model.requests)
        async with distant_worker(stack) as (postgres, _):
            await eventually(partial(begun, asked_before, sharing))
            postgres.cut()
            await eventually(all_lost)
    release.set()
    await stack.add_worker()
    assert (await user.replay(guilty["id"])).last["code"] == "worker_lost"
    assert [(await user.replay(turn["id"])).answer for turn in others] == ["Fine.", "Fine."]


async def test_a_turn_that_no_worker_takes_fails_as_overloaded(new_stack):
    user = (await new_stack(workers=0, lease_seconds=1, queue_seconds=0.1)).user()
    turn = await user.ask("anyone?")
    assert turn.last["code"] == "overloaded"
    assert await user.texts(turn.chat_id) == ["anyone?", ""]


async def test_a_turn_has_a_deadline(new_stack, model):
    model.script(["endless", asyncio.Event()])
    turn = await (await new_stack(turn_seconds=1.5)).user().ask("hi")
    assert (turn.last["code"], turn.answer) == ("turn_timeout", "endless")
    await eventually(model.requests[0].closed.is_set)


async def test_without_redis_turns_run_and_abort_and_then_stream_again(new_stack, model):
    stack = await new_stack(gateways=0, workers=0)
    async with Link(stack.settings.redis_url) as redis:
        await stack.add_gateway(redis_url=redis.url)
        await stack.add_worker(redis_url=redis.url)
        user = stack.user()
        redis.cut()
        model.script("slowly", ["stop", asyncio.Event()], ["live", release := asyncio.Event(), " again"])
        assert (await user.ask("one")).answer == "slowly"
        ready = await stack.http.get(f"{user.url}/readyz")
        assert (ready.status_code, ready.json()["checks"]["redis"]) == (200, "down")

        stopped = await user.post("/v1/turns", message="two", stream=False)
        await eventually(lambda: len(model.requests) == 2)
        assert (await user.abort(stopped["id"]))["status"] == "aborted"
        await eventually(model.requests[1].closed.is_set)

        async with user.start("three") as turn:
            await eventually(lambda: len(model.requests) == 3)
            redis.mend()
            await turn.until_answer("live")
            release.set()
            assert (await turn.finish()).answer == "live again"


async def test_an_outage_of_postgres_longer_than_the_lease_costs_no_attempt(new_stack, model):
    stack = await new_stack(gateways=0, workers=0, lease_seconds=LEASE)
    async with Link(stack.settings.database_url) as postgres:
        await stack.add_gateway(database_url=postgres.url)
        await stack.add_worker(database_url=postgres.url)
        await eventually(lambda: stack.sql.fetchval("SELECT count(*) FROM workers"))
        user = stack.user()
        model.script(["a", release := asyncio.Event(), "b"])
        async with user.start("hi") as turn:
            await turn.until_answer("a")
            postgres.cut()
            release.set()
            await turn.until_answer("ab")
            assert await user.refusal("POST", "/v1/turns", json={"message": "no"}) == (503, "unavailable")
            ready = await stack.http.get(f"{user.url}/readyz")
            assert (ready.status_code, ready.json()["checks"]["postgres"]) == (503, "down")
            await eventually(lambda: stack.sql.fetchval("SELECT lease_until < now() FROM workers"))
            postgres.mend()
            await turn.finish()
    assert (turn.last["type"], len(model.requests)) == ("turn_done", 1)


async def test_a_late_worker_does_not_write_an_erased_answer_back_into_redis(new_stack, model):
    stack = await new_stack(workers=0)
    user = stack.user()
    model.script(["private", release := asyncio.Event(), " words", asyncio.Event()])
    async with distant_worker(stack) as (postgres, redis):
        async with user.start("hi") as turn:
            await turn.until_answer("private")
        postgres.freeze()
        redis.freeze()
        await user.delete(f"/v1/chats/{turn.chat_id}", purge=True)
        release.set()
    assert await stack.redis.keys("anabranch:turn:*:log") == []
