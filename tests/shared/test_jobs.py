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


async def test_an_idle_consumer_takes_a_job_from_the_bell_and_not_again_from_the_queue(backends):
    taken, room = [], [0]
    consumer = backends.jobs.consume("turns", taken.append, room=lambda: room[0], idle=lambda: not taken)
    async with in_background(consumer):

        async def listening():
            return (await backends.redis.pubsub_numsub("anabranch:jobs:turns"))[0][1]

        await eventually(listening)
        await backends.jobs.enqueue("turns", "early")
        await eventually(lambda: taken)
        room[0] = 1

        async def popped():
            return not await backends.redis.keys("arq:job:*")

        await eventually(popped)
    assert taken == ["early"]
