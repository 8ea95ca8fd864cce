"""One organisation's jobs leave room for another's."""

import asyncio

import pytest

from tests.agent_worker.portability.helpers import ended
from tests.gateway.support.helpers import lines_of, start_replay
from tests.support.stack import sent
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


async def queue_replays(stack, model, orgs):
    """Queues a replay for an admin of their own in each of `orgs`, and leaves the stack without a worker."""
    admins = [stack.user(admin=True, org=org) for org in orgs]
    turns = [await admin.ask(org) for admin, org in zip(admins, orgs, strict=True)]
    await stack.workers[0].stop()
    model.requests.clear()
    return [(admin, await start_replay(admin, [turn])) for admin, turn in zip(admins, turns, strict=True)]


async def test_an_organisation_cannot_take_a_workers_last_slot(new_stack, model):
    stack, go_on = await new_stack(jwt_org_claim="org_id"), asyncio.Event()
    replays = await queue_replays(stack, model, ["acme"] * 4)
    model.respond = lambda _: [go_on, "Again."]
    await stack.add_worker()
    await eventually(lambda: len(model.requests) >= 2)

    other = stack.user(org="globex")
    assert (await ended(other, await other.call("POST", "/v1/exports"), 60))["status"] == "done"
    statuses = [(await admin.get(f"/v1/jobs/{job['id']}"))["status"] for admin, job in replays]
    assert statuses == ["running", "running", "queued", "queued"]

    go_on.set()
    assert [len(await lines_of(admin, job)) for admin, job in replays] == [1] * 4


async def test_a_free_slot_goes_to_organisations_in_rotation(new_stack, model):
    stack = await new_stack(jwt_org_claim="org_id")
    replays = await queue_replays(stack, model, ["acme", "acme", "acme", "globex", "globex", "initech"])
    await stack.add_worker(worker_jobs=1)
    for admin, job in replays:
        await ended(admin, job)
    order = [sent(request)[0][1] for request in model.requests]
    assert order == ["acme", "globex", "initech", "acme", "globex", "acme"]
