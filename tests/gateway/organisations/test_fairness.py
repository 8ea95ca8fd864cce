"""One organisation's backlog does not hold up another's. This shows the order, and a benchmark the time."""

import asyncio

from sqlalchemy import insert

from anabranch.testing.scripted_model import echo
from indexer.pipeline.queue import TaskQueue
from shared.db.note_tables import note_tasks
from shared.owners import owner_key
from tests.support.waiting import eventually


async def until_queued(stack, count):
    """A turn may be assigned to a worker that has just become full, and is queued once it is given back."""
    await eventually(
        lambda: stack.sql.fetchval("SELECT count(*) = $1 FROM turns WHERE status = 'queued'", count)
    )


async def test_organisations_take_turns_at_a_full_workers_slots(new_stack, model):
    stack = await new_stack(worker_turns=1, jwt_org_claim="org_id")
    model.script([go_on := asyncio.Event(), "ok"])
    for org, count in (("acme", 10), ("globex", 3), (None, 1)):
        for _ in range(count):
            await stack.user(org=org).post("/v1/turns", message=org or "alone", stream=False)
    await until_queued(stack, 13)
    go_on.set()
    await eventually(lambda: len(model.requests) == 14)
    order = [echo(request.body).removeprefix("echo: ") for request in model.requests]
    assert order == ["acme", "globex", "alone", "acme", "globex", "acme", "globex"] + ["acme"] * 7


async def test_a_free_slot_goes_to_the_organisation_that_holds_the_fewest(new_stack, model):
    stack = await new_stack(worker_turns=4, jwt_org_claim="org_id")
    model.respond = lambda _: [asyncio.Event()]
    acme, globex = stack.user(org="acme"), stack.user(org="globex")
    turns = [await acme.post("/v1/turns", message="acme", stream=False) for _ in range(10)]
    await eventually(lambda: len(model.requests) == 4)
    for _ in range(5):
        await globex.post("/v1/turns", message="globex", stream=False)
    await until_queued(stack, 11)
    for started, turn in enumerate(turns[:3], start=5):
        await acme.abort(turn["id"])
        await eventually(lambda started=started: len(model.requests) == started)
    assert [echo(request.body) for request in model.requests[4:]] == ["echo: globex"] * 2 + ["echo: acme"]


async def test_an_organisation_gets_one_turn_at_indexing_however_many_its_users(backends):
    acme = [owner_key(name, "acme") for name in "abc"]
    globex, alone = owner_key("a", "globex"), owner_key("zoe")
    owners = [*acme, *acme, globex, globex, alone]
    async with backends.db.connection() as conn:
        tasks = [
            {"kind": "read", "subject_id": number, "owner": owner} for number, owner in enumerate(owners)
        ]
        await conn.execute(insert(note_tasks), tasks)

    async def finish(batch):
        async with backends.db.transaction() as conn:
            await batch.finish(conn)

    queue, order = TaskQueue(backends.db, "read", 10), []
    while batch := await queue.step(1, finish):
        order.append(batch.owner)
    assert order == [acme[0], globex, alone, acme[1], globex, acme[2], *acme]
