from shared.background import in_background
from tests.support.waiting import eventually


async def test_each_job_is_handed_to_one_of_two_consumers(backends):
    first, second = [], []
    consumers = (backends.jobs.consume("turns", taken.append) for taken in (first, second))
    async with in_background(*consumers):
        for number in range(100):
            await backends.jobs.enqueue("turns", str(number))
        await eventually(lambda: len(first + second) >= 100)
    assert sorted(map(int, first + second)) == list(range(100))


async def test_a_consumer_without_room_takes_nothing(backends):
    full, free = [], []
    await backends.jobs.enqueue("turns", "a")
    async with in_background(
        backends.jobs.consume("turns", full.append, room=lambda: 0),
        backends.jobs.consume("turns", free.append),
    ):
        await eventually(lambda: free)
    assert (full, free) == ([], ["a"])
