from shared.background import in_background
from shared.bus.wake import listen, wake_one
from tests.support.waiting import eventually


async def test_each_call_wakes_one_of_two_listeners(backends):
    first, second, url = [], [], backends.settings.redis_url
    async with in_background(*(listen(url, "turns", taken.append) for taken in (first, second))):
        for number in range(100):
            await wake_one(backends.redis, "turns", str(number))
        await eventually(lambda: len(first + second) >= 100)
    assert sorted(map(int, first + second)) == list(range(100))


async def test_an_urgent_call_goes_before_the_backlog(backends):
    taken = []
    await wake_one(backends.redis, "turns", "new")
    await wake_one(backends.redis, "turns", "lost", is_urgent=True)
    async with in_background(listen(backends.settings.redis_url, "turns", taken.append)):
        await eventually(lambda: len(taken) == 2)
    assert taken == ["lost", "new"]


async def test_a_listener_without_room_takes_nothing(backends):
    full, free, url = [], [], backends.settings.redis_url
    await wake_one(backends.redis, "turns", "a")
    async with in_background(listen(url, "turns", full.append, lambda: 0), listen(url, "turns", free.append)):
        await eventually(lambda: free)
    assert (full, free) == ([], ["a"])


async def test_a_listener_that_has_filled_up_while_it_waited_passes_the_call_on(backends):
    full, free, room, url = [], [], [1], backends.settings.redis_url

    async def waiting():
        return (await backends.redis.info("clients"))["blocked_clients"]

    async with in_background(listen(url, "turns", full.append, lambda: room[0])):
        await eventually(waiting)
        room[0] = 0
        await wake_one(backends.redis, "turns", "a")
        async with in_background(listen(url, "turns", free.append)):
            await eventually(lambda: free)
    assert (full, free) == ([], ["a"])
