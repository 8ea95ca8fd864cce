"""Whatever happens on the way, the index ends as a clean run leaves it."""

import asyncio
import json
import random
import shutil

import psutil
import pytest
from qdrant_client import AsyncQdrantClient

import indexer.app
from indexer.catalog import Catalog
from indexer.pipeline.leader import Leader
from indexer.pipeline.points import Points
from indexer.store.embedded import EmbeddedStore
from indexer.store.interface import Point
from shared.errors import StartupError, Unavailable
from shared.settings import Settings
from tests.gateway.notes.helpers import add_indexer, found, indexed, no_tasks, put, settled, url_of
from tests.gateway.notes.samples import pdf
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect", "ignore:Local mode performs")

FRUITS = ["apple", "quince", "medlar", "fig", "plum", "sloe", "lime"]
NOTES = {
    f"{number}.md": "".join(f"# Part {part}\n{FRUITS[number * part % 7]} {number}\n" for part in range(3))
    for number in range(8)
}


async def view(stack, user):
    """Every chunk, with its scores for a few queries."""
    index = await settled(user)
    # Until it is dropped, an old point counts towards a word's rarity.
    await no_tasks(stack.sql)
    searches = [await user.get("/v1/search", q=query, limit=100) for query in ("quince 3", "fig", "part 2")]
    assert {each["mode"] for each in searches} == {"hybrid"}
    return index, [{hit["id"]: (hit["text"], hit["score"]) for hit in each["items"]} for each in searches]


@pytest.fixture(scope="module")
async def clean(shared_stack, embeddings_server):
    embeddings_server.clear()
    user = shared_stack.user()
    assert (await indexed(user, NOTES))["chunks"] == 24
    return await view(shared_stack, user)


async def ends_as(clean, stack, user):
    """Waits for the scores of the clean index.

    No task stands for a batch whose chunks were deleted meanwhile. So a second indexer may still write its
    points when none is left, and they count towards a word's rarity until it has dropped them.
    """
    index, searches = clean
    near = [
        {key: (text, pytest.approx(score, abs=0.001)) for key, (text, score) in each.items()}
        for each in searches
    ]

    async def is_clean():
        return await view(stack, user) == (index, near)

    await eventually(is_clean, 60)


async def collections(sql):
    return {row["kind"]: row["name"] for row in await sql.fetch("SELECT * FROM note_collections")}


async def refilled(sql, old_names):
    async def is_audited():
        rows = await sql.fetch("SELECT * FROM note_collections")
        return all(row["audited_at"] and row["name"] not in old_names for row in rows)

    await eventually(is_audited)
    await no_tasks(sql)


async def assert_store_matches(stack, store=None):
    """The store holds the chunks' points, and nothing else. An embedded one must not be in use."""
    store = store or EmbeddedStore(stack.settings.data_dir / "vectors")
    chunk_ids = [row["id"] for row in await stack.sql.fetch("SELECT id FROM note_chunks ORDER BY id")]
    names = (await collections(stack.sql)).values()
    assert await store.names() == sorted(names)
    for name in names:
        assert await store.holds(name) and await store.ids(name, 0, 10_000) == chunk_ids
    await store.close()


async def race(user, seed):
    """Edit, delete and rebuild at once, and end with `NOTES`."""

    async def churn(path, chance):
        for step in range(2):
            await put(
                user, path, "".join(f"# Draft {part}\nfig {step}\n" for part in range(chance.randrange(6)))
            )
            if chance.random() < 0.4:
                await user.request("DELETE", url_of(path), params={"purge": chance.random() < 0.5})
            if chance.random() < 0.1:
                await user.post("/v1/index/rebuild")

    await asyncio.gather(*(churn(path, random.Random(f"{seed}{path}{n}")) for path in NOTES for n in (0, 1)))
    for text in ("fig", "plum", "sloe"):
        await put(user, "gone.pdf", pdf(text))
    await user.delete("/v1/notes/gone.pdf")
    await indexed(user, NOTES)


@pytest.mark.slow
async def test_racing_edits_then_a_wiped_store_then_another_model(new_notes_stack, embeddings, clean, capsys):
    stack = await new_notes_stack(user_rebuilds_per_day=100)
    running, user = await add_indexer(stack), stack.user()
    await race(user, seed=1)
    assert await view(stack, user) == clean

    embeddings.requests.clear()
    names = await collections(stack.sql)
    shutil.rmtree(stack.settings.data_dir / "vectors")
    await refilled(stack.sql, names.values())
    assert embeddings.texts == []
    assert await view(stack, user) == clean

    await running.stop()
    names = await collections(stack.sql)
    embeddings.clear()
    embeddings.size = 128
    running = await add_indexer(stack, embedding_model="another")
    await refilled(stack.sql, [names["vector"]])
    assert len(embeddings.texts) == 24
    assert (await view(stack, user))[0] == clean[0]
    await running.stop()
    await assert_store_matches(stack)
    assert "step_failed" not in "".join(capsys.readouterr())


async def test_vectors_that_were_saved_before_their_collection_was_made_are_not_embedded_again(
    new_notes_stack, embeddings, monkeypatch
):
    async def fails_once(*_):
        monkeypatch.undo()
        raise Unavailable("The vector store")

    monkeypatch.setattr(Catalog, "sized", fails_once)
    stack = await new_notes_stack()
    await add_indexer(stack)
    await indexed(stack.user(), {"one.md": "A single chunk."})
    assert embeddings.texts == ["A single chunk."]


@pytest.mark.slow
async def test_sigkill_in_mid_import_and_a_wiped_redis(new_notes_stack, embeddings, model, clean, tmp_path):
    stack = await new_notes_stack()
    user = stack.user()
    settings = stack_settings(model) | embeddings.settings | {"lease_seconds": 1, "data_dir": tmp_path}
    settings |= {name: getattr(stack.settings, name) for name in ("database_url", "redis_url", "indexer_url")}
    async with Cluster(tmp_path, **settings) as cluster:
        (process,) = await cluster.start("indexer", metrics_token="metrics")
        await indexed(user, dict(list(NOTES.items())[:4]))
        await put(user, "0.md", "A gated draft, which is a secret.", tag="secret")
        await eventually(lambda: "gated" in embeddings.texts[-1])
        await found(user, "a secret query")

        async def reports_one_pending():
            reply = await stack.http.get(
                f"{process.url}/metrics", headers={"authorization": "Bearer metrics"}
            )
            return "\nanabranch_index_pending 1.0\n" in reply.text

        await eventually(reports_one_pending)
        for path, text in reversed(NOTES.items()):
            await put(user, path, text, tag="")
        children = psutil.Process(process.pid).children()
        await process.kill()
        await eventually(lambda: not any(map(is_running, children)))
        embeddings.open_gate()

        await put(user, "7.md", "Its job is lost.")
        await put(user, "7.md", NOTES["7.md"])
        await stack.redis.flushdb()
        await process.start()
        assert await view(stack, user) == clean
        assert await process.stop() == 0
    await assert_store_matches(stack)
    log = process.log.read_text()
    assert all(json.loads(line)["level"] != "error" for line in log.splitlines())
    assert not [word for word in ("secret", ".md", "quince", "sk-", "internal-token") if word in log]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
async def test_a_user_is_erased_while_the_indexer_is_down_and_a_store_is_stale(
    new_notes_stack, clean, monkeypatch
):
    monkeypatch.setattr("indexer.pipeline.leader._AUDIT_PAGE", 5)
    stack = await new_notes_stack()
    running, user, leaver = await add_indexer(stack), stack.user(), stack.user()
    await indexed(leaver, NOTES)
    await indexed(user, NOTES)
    await running.stop()
    await stack.user(admin=True).delete(f"/v1/users/{leaver.id}")
    for table in ("note_owners", "notes", "note_tasks", "ledger"):
        assert not await stack.sql.fetch(f"SELECT FROM {table} t WHERE t::text LIKE $1", f"%{leaver.id}%")

    # As after a restore from an older backup: some points are missing, and one has no chunk.
    store, name = (
        EmbeddedStore(stack.settings.data_dir / "vectors"),
        (await collections(stack.sql))["keywords"],
    )
    assert await store.holds(name)
    await store.delete(name, list(range(30, 45)))
    await store.upsert(name, [Point(9999, {1: 1.0}, ["nobody"], [])])
    await store.close()

    await stack.sql.execute("UPDATE note_collections SET audited_at = 'epoch'")
    running = await add_indexer(stack)
    assert await found(leaver, "quince") == []
    await eventually(lambda: stack.sql.fetchval("SELECT min(audited_at) > 'epoch' FROM note_collections"))
    await no_tasks(stack.sql)
    assert await view(stack, user) == clean
    await running.stop()
    await assert_store_matches(stack)


@pytest.mark.slow
async def test_two_indexers_share_a_server(new_notes_stack, servers, clean, monkeypatch):
    if not servers.qdrant_url:
        client = AsyncQdrantClient(":memory:")
        monkeypatch.setattr(client, "close", lambda: asyncio.sleep(0))
        monkeypatch.setattr("indexer.store.server.connect", lambda settings: client)
    stack = await new_notes_stack(
        qdrant_url=servers.qdrant_url or "http://stand-in.invalid", lease_seconds=2, user_rebuilds_per_day=100
    )
    leader, user = await stack.add(indexer.app.create_app), stack.user()
    await add_indexer(stack)
    await race(user, seed=2)
    await ends_as(clean, stack, user)

    await leader.stop()
    store, _ = indexer.app._open_store(stack.settings)
    names = (await collections(stack.sql)).values()
    for name in names:
        await store.remove(name)
    await refilled(stack.sql, names)
    await ends_as(clean, stack, user)
    await store.close()


async def test_a_point_that_is_written_after_its_chunk_was_dropped_is_dropped_again(
    new_notes_stack, clean, monkeypatch
):
    write, is_held, may_write = Points.add, asyncio.Event(), asyncio.Event()

    async def write_late(points, batch, collection, encoded):
        if collection.kind == "keywords" and not may_write.is_set():
            is_held.set()
            await may_write.wait()
        await write(points, batch, collection, encoded)

    monkeypatch.setattr(Points, "add", write_late)
    stack = await new_notes_stack()
    await add_indexer(stack)
    await put(user := stack.user(), "draft.md", "fig")
    await asyncio.wait_for(is_held.wait(), 60)
    await user.delete("/v1/notes/draft.md")
    await no_tasks(stack.sql)
    may_write.set()

    await indexed(user, NOTES)
    await ends_as(clean, stack, user)


async def test_of_two_indexers_one_reports_the_backlog(new_notes_stack):
    stack = await new_notes_stack()
    for path in ("a.md", "b.md"):
        await put(stack.user(), path, "text")
    db = stack.gateways[0].app.state.gateway.db
    first, second = leaders = [Leader(db, None, None, name, lease_seconds=60) for name in "ab"]
    for leader in leaders:
        await leader.renew_leadership()
    assert (first.backlog(), second.backlog()) == (2, 0)
    await first.resign()
    await second.renew_leadership()
    assert (first.backlog(), second.backlog()) == (0, 2)


async def test_a_second_indexer_with_an_embedded_store_stands_by(stack, tmp_path):
    second = await stack.add(indexer.app.create_app, data_dir=tmp_path)
    await eventually(lambda: second.app._pipeline._standing_by)
    assert (await stack.http.get(f"{second.url}/readyz")).status_code == 503
    await second.stop()


async def test_the_indexer_needs_its_token(stack):
    with pytest.raises(StartupError, match="ANABRANCH_INTERNAL_TOKEN"):
        indexer.app.create_app(Settings())
    for method, route in (("GET", "ready"), ("POST", "search"), ("POST", "drop")):
        response = await stack.http.request(method, f"{stack.settings.indexer_url}/internal/{route}")
        assert response.status_code == 401
