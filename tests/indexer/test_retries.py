"""A task that keeps failing fails its own note. An outage fails none, however long it lasts."""

import pytest

from indexer.pipeline.points import Points
from indexer.pipeline.preparing import Preparer
from indexer.store.embedded import EmbeddedStore
from shared.errors import Unavailable
from tests.gateway.notes.helpers import add_indexer, found, indexed, no_tasks, put, settled
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

NOTES = {"a.md": "quince", "bad.md": "poison", "c.md": "medlar"}


@pytest.fixture(autouse=True)
def few_tries(monkeypatch):
    monkeypatch.setattr("indexer.pipeline.queue.MOST_TRIES", 3)
    monkeypatch.setattr("indexer.pipeline.queue._FIRST_PAUSE", 0)


async def errors(user):
    await settled(user, seconds=15)
    return {note["path"]: note["error"] for note in (await user.get("/v1/notes"))["items"] if note["error"]}


async def past_the_first_audit(stack):
    """The first vector makes a collection, whose audit hands out again each task that lacks its point."""
    await indexed(stack.user(), {"first.md": "The first note."})
    await eventually(lambda: stack.sql.fetchval("SELECT count(audited_at) = 2 FROM note_collections"))
    await no_tasks(stack.sql)


@pytest.mark.parametrize(("fault", "tries"), [(AttributeError, 2), (TimeoutError, 3)])
async def test_a_note_that_breaks_its_batch_fails_alone(new_notes_stack, monkeypatch, fault, tries):
    add, met = Points.add, []

    async def breaks(self, batch, collection, encoded):
        if batch.kind == "vector" and any(chunk.text == "poison" for chunk, _ in encoded):
            met.append(batch)
            raise fault
        await add(self, batch, collection, encoded)

    monkeypatch.setattr(Points, "add", breaks)
    stack = await new_notes_stack()
    running, user = await add_indexer(stack), stack.user()
    await past_the_first_audit(stack)
    await running.stop()
    for path, text in NOTES.items():
        await put(user, path, text)
    running = await add_indexer(stack)
    failed = await errors(user)
    assert list(failed) == ["bad.md"] and "(an internal error)" in failed["bad.md"]
    assert 1 <= len(met) <= tries
    assert (await found(user, "medlar", mode="vectors"))[0] == "c.md"

    # The audit at an indexer's start does not take the note up again.
    await running.stop()
    met.clear()
    await stack.sql.execute("UPDATE note_collections SET audited_at = 'epoch'")
    await add_indexer(stack)
    await eventually(lambda: stack.sql.fetchval("SELECT min(audited_at) > 'epoch' FROM note_collections"))
    await no_tasks(stack.sql)
    assert met == []

    monkeypatch.setattr(Points, "add", add)
    await put(user, "bad.md", "poison")
    assert await errors(user) == {}


async def test_a_bug_in_chunking_fails_the_note(new_notes_stack, monkeypatch):
    async def breaks(self, batch):
        raise KeyError

    monkeypatch.setattr(Preparer, "chunk", breaks)
    stack = await new_notes_stack()
    await add_indexer(stack)
    await put(user := stack.user(), "a.md", "quince")
    assert "(an internal error)" in (await errors(user))["a.md"]


async def test_a_task_whose_indexers_keep_dying_is_given_up(new_notes_stack):
    stack = await new_notes_stack()
    await put(user := stack.user(), "a.md", "quince")
    await stack.sql.execute("UPDATE note_tasks SET claim = gen_random_uuid(), tries = 3")
    await add_indexer(stack)
    assert "the indexer stopped" in (await errors(user))["a.md"]


async def test_a_text_on_which_the_endpoint_breaks_down_fails_alone(stack, user, embeddings):
    await past_the_first_audit(stack)
    embeddings.fail(502, when=lambda texts: "poison" in texts)
    for path, text in NOTES.items():
        await put(user, path, text)
    failed = await errors(user)
    assert list(failed) == ["bad.md"] and "502" in failed["bad.md"]
    assert await found(user, "poison", mode="keywords") == ["bad.md"]


@pytest.mark.parametrize(("status", "only_the_note"), [(502, False), (429, True)])
async def test_an_outage_of_the_embedder_uses_up_no_tries(user, embeddings, status, only_the_note):
    embeddings.fail(status, when=lambda texts: "quince" in texts or not only_the_note)
    await put(user, "a.md", "quince")
    await eventually(lambda: embeddings.texts.count("quince") > 3)
    embeddings.mend()
    assert await errors(user) == {}


async def test_several_lanes_that_meet_one_outage_pause_no_longer_than_one_would(stack, embeddings):
    await past_the_first_audit(stack)
    embeddings.fail(502)
    users = {text: stack.user() for text in ("quince", "medlar")}
    for text, user in users.items():
        await put(user, "a.md", text)
    # If each lane's failure doubled the pause that they share, it would be 16 or 30 s by now.
    await eventually(lambda: all(embeddings.texts.count(text) > 3 for text in users), 60)
    await eventually(lambda: embeddings.texts.count("test") >= 8)
    embeddings.mend()
    assert [await errors(user) for user in users.values()] == [{}, {}]


async def test_a_lanes_pause_ends_when_another_lane_finds_that_the_embedder_is_back(
    stack, embeddings, monkeypatch
):
    await past_the_first_audit(stack)
    monkeypatch.setattr("indexer.pipeline.vectors._SHORTEST_PAUSE", 3600)
    monkeypatch.setattr("indexer.pipeline.vectors._LONGEST_PAUSE", 3600)
    embeddings.fail(429, when=lambda texts: "quince" in texts and embeddings.texts.count("quince") <= 2)
    await put(user := stack.user(), "a.md", "quince")
    # The first failure is tried again at once, and the second begins the pause.
    await eventually(lambda: embeddings.texts.count("quince") == 2)
    pausing = "SELECT count(*) = 2 FROM ledger WHERE user_id = $1 AND status = 'failed'"
    await eventually(lambda: stack.sql.fetchval(pausing, user.id))

    await indexed(stack.user(), {"b.md": "medlar"})

    assert await errors(user) == {}


async def test_an_outage_of_the_store_uses_up_no_tries(user, monkeypatch):
    upsert, calls = EmbeddedStore.upsert, []

    async def is_away_for_a_while(self, name, points):
        calls.append(name)
        if calls.count(name) <= 3:
            raise Unavailable("The vector store")
        await upsert(self, name, points)

    monkeypatch.setattr(EmbeddedStore, "upsert", is_away_for_a_while)
    assert (await indexed(user, {"a.md": "quince"}))["failed"] == 0
