"""Both stores pass the same tests. Where no Qdrant server can run, the client's local mode stands in."""

from uuid import uuid4

import pytest
from qdrant_client import AsyncQdrantClient

from anabranch.local.ports import free_port
from indexer.store.embedded import EmbeddedStore
from indexer.store.interface import Point, Scope
from indexer.store.server import ServerStore, connect
from shared.errors import StartupError, Unavailable
from shared.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect", "ignore:Local mode performs")

ANN = Scope(["ann", "common"], None)


@pytest.fixture(params=["embedded", "server"])
async def store(request, servers, tmp_path):
    if request.param == "embedded":
        store = EmbeddedStore(tmp_path)
    elif servers.qdrant_url:
        store = ServerStore(connect(Settings(qdrant_url=servers.qdrant_url)))
    else:
        store = ServerStore(AsyncQdrantClient(":memory:"))
    yield store
    await store.close()


@pytest.fixture
def name():
    return uuid4().hex


async def test_vectors_are_found_within_their_scope(store, name):
    await store.create(name, 2)
    await store.upsert(
        name,
        [
            Point(1, [0.6, 0.8], ["ann"], ["x"]),
            Point(2, [1.0, 0.0], ["common"], []),
            Point(3, [1.0, 0.0], ["bo"], ["x"]),
        ],
    )
    scores = await store.query(name, [1.0, 0.0], ANN, 10)
    assert list(scores) == [2, 1] and scores == pytest.approx({2: 1, 1: 0.6})
    assert list(await store.query(name, [1.0, 0.0], Scope(ANN.owners, "x"), 10)) == [1]
    assert list(await store.query(name, [1.0, 0.0], ANN, 1)) == [2]


async def test_keywords_weigh_by_their_rarity_among_the_tenants_alone(store, name):
    usual, rare = 7, 2**32 - 1
    await store.create(name, None)
    await store.upsert(name, [Point(1, {usual: 1.0}, ["ann"], []), Point(2, {usual: 1.0}, ["ann"], [])])
    await store.upsert(name, [Point(3, {rare: 1.0}, ["ann"], []), Point(4, {}, ["ann"], [])])
    before = await store.query(name, {usual: 1.0, rare: 1.0}, ANN, 10)
    assert next(iter(before)) == 3 and set(before) == {1, 2, 3}
    await store.upsert(name, [Point(number, {rare: 1.0}, ["bo"], []) for number in range(10, 20)])
    assert await store.query(name, {usual: 1.0, rare: 1.0}, ANN, 10) == pytest.approx(before)


@pytest.mark.parametrize(("size", "values"), [(1, [1.0]), (None, {7: 1.0})])
async def test_a_point_is_found_once_by_any_of_its_groups(store, name, size, values):
    await store.create(name, size)
    await store.upsert(
        name, [Point(n, values, each, []) for n, each in enumerate([["ann"], ["a", "b"], ["c"]])]
    )
    for groups, found in (([], {0}), (["b"], {0, 1}), (["a", "b", "c"], {0, 1, 2})):
        assert set(await store.query(name, values, Scope(["ann"], None, groups), 3)) == found


async def test_writes_can_be_repeated_and_listed(store, name):
    assert not await store.holds(name)
    await store.create(name, 1)
    for _ in range(2):
        await store.upsert(name, [Point(number, [1.0], ["ann"], []) for number in (30, 1, 200, 4, 5)])
        await store.delete(name, [4, 99])
    await store.compact(name)
    assert (await store.ids(name, 0, 2), await store.ids(name, 5, 9)) == ([1, 5], [30, 200])
    assert await store.holds(name) and name in await store.names()
    await store.remove(name)
    assert not await store.holds(name) and name not in await store.names()


async def test_a_server_that_is_away_is_an_outage():
    store = ServerStore(connect(Settings(qdrant_url=f"http://127.0.0.1:{free_port()}")))
    with pytest.raises(Unavailable):
        await store.holds("name")
    await store.close()


async def test_a_folder_serves_one_indexer(tmp_path):
    first = EmbeddedStore(tmp_path)
    with pytest.raises(StartupError, match="ANABRANCH_QDRANT_URL"):
        EmbeddedStore(tmp_path)
    await first.close()
