"""The search for the number of streams held."""

from itertools import product

from benchmarks.streams import LADDER, most_held


async def search(capacity, guess):
    tried = []

    async def holds(count):
        tried.append(count)
        return count <= capacity

    return await most_held(holds, guess), tried


async def test_any_guess_leads_to_the_last_rung_that_holds():
    for capacity, guess in product([0, *LADDER], [0, *LADDER, 10**6]):
        found, tried = await search(capacity, guess)
        assert found == capacity
        assert len(set(tried)) == len(tried) <= 9


async def test_a_right_guess_takes_two_steps():
    assert await search(300, guess=300) == (300, [300, 350])
