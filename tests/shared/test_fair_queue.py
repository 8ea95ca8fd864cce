"""The order in which tenants get a queue's slots."""

import asyncio

import pytest

from shared.fair_queue import FairQueue
from shared.owners import owner_key


async def test_tenants_are_served_in_rotation_however_many_users_they_have():
    queue, served = FairQueue(1, per_tenant=1), []

    async def work(name, org):
        async with queue.slot(owner_key(name, org)):
            served.append(org)
            await asyncio.sleep(0)

    await asyncio.gather(*(work(str(number), org) for number, org in enumerate("aaaabbc")))
    assert "".join(served) == "abcabaa"


async def test_a_tenant_at_its_share_leaves_slots_to_others_and_a_wait_has_a_deadline():
    queue = FairQueue(2, per_tenant=1, wait_seconds=0.01, busy=LookupError)
    async with queue.slot("ada"):
        with pytest.raises(LookupError):
            async with queue.slot("ada"):
                pass
        async with queue.slot("bob"):
            pass


async def test_a_waiter_that_is_cancelled_as_it_is_served_loses_no_slot():
    queue = FairQueue(1, per_tenant=1, wait_seconds=5)

    async def work():
        async with queue.slot("bob"):
            return "served"

    async with queue.slot("ada"):
        first, second = asyncio.create_task(work()), asyncio.create_task(work())
        await asyncio.sleep(0)
    first.cancel()
    assert await second == "served"


async def test_a_limit_for_each_user_spares_the_others_in_their_organisation():
    queue = FairQueue(per_user=1, wait_seconds=0, busy=LookupError)
    async with queue.slot(owner_key("ada", "acme")), queue.slot(owner_key("bob", "acme")):
        with pytest.raises(LookupError):
            async with queue.slot(owner_key("ada", "acme")):
                pass


async def test_a_slot_stays_taken_during_its_cooldown():
    queue = FairQueue(per_user=1, wait_seconds=0, busy=LookupError)
    async with queue.slot("ada", cooldown_seconds=60):
        pass
    with pytest.raises(LookupError):
        async with queue.slot("ada"):
            pass
