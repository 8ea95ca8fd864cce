import asyncio

from shared.background import every, in_background
from tests.support.waiting import eventually


async def test_a_loop_outlives_the_cancellation_of_what_its_step_awaited():
    steps = []

    async def step():
        steps.append(other := asyncio.Future())
        other.cancel()
        await other

    async with in_background(every(0.001, step)):
        await eventually(lambda: len(steps) >= 2, seconds=5)
