"""After an upgrade or a change of model, what is stored serves until its replacement is complete."""

import asyncio

from aiohttp import web

from indexer.keywords import KEYWORDS_VERSION
from indexer.pipeline.points import Points
from indexer.store.embedded import EmbeddedStore
from tests.gateway.notes.helpers import add_indexer, found, indexed, no_tasks, settled
from tests.support.waiting import eventually

NOTES = {"a.md": "The walrus sleeps.", "b.md": "An otter swims.", "c.md": "A seal dives."}


async def collections(sql):
    return {row["kind"]: row for row in await sql.fetch("SELECT * FROM note_collections")}


async def test_the_previous_model_serves_until_the_new_vectors_are_complete(new_notes_stack, embeddings):
    stack = await new_notes_stack()
    running, user = await add_indexer(stack), stack.user()
    await indexed(user, NOTES)
    await running.stop()
    old = (await collections(stack.sql))["vector"]["name"]

    embeddings.instead = lambda texts: web.Response(status=503) if texts[0].endswith(".") else None
    await add_indexer(stack, embedding_model="another")
    assert (await eventually(lambda: found(user, "otter", mode="vectors")))[0] == "b.md"
    assert (await user.get("/v1/index"))["pending"] == 3

    await user.delete("/v1/notes/c.md")
    assert sorted(await found(user, "seal", mode="vectors")) == ["a.md", "b.md"]

    embeddings.mend()
    await settled(user)
    await eventually(lambda: not (stack.settings.data_dir / "vectors" / old).exists())
    assert (await found(user, "otter", mode="vectors"))[0] == "b.md"
    asked = await stack.sql.fetch("SELECT model FROM ledger WHERE status = 'done' ORDER BY created_at")
    assert asked[-1]["model"] == "another" and "previous" not in await collections(stack.sql)


async def test_older_keywords_serve_until_they_are_made_again(new_notes_stack, monkeypatch):
    stack = await new_notes_stack()
    running, user = await add_indexer(stack), stack.user()
    await indexed(user, NOTES)
    await no_tasks(stack.sql)
    await running.stop()
    before = (await collections(stack.sql))["keywords"]["name"]
    await stack.sql.execute("UPDATE note_collections SET model = NULL WHERE kind = 'keywords'")
    add_keywords, upsert, written, may_write = Points.add_keywords, EmbeddedStore.upsert, [], asyncio.Event()

    async def wait_and_add(self, batch):
        await may_write.wait()
        await add_keywords(self, batch)

    async def note_and_upsert(self, name, points):
        written.extend(point.id for point in points if name == before)
        await upsert(self, name, points)

    monkeypatch.setattr(Points, "add_keywords", wait_and_add)
    monkeypatch.setattr(EmbeddedStore, "upsert", note_and_upsert)
    await add_indexer(stack)
    assert await found(user, "otter", mode="keywords") == ["b.md"]
    may_write.set()
    await eventually(lambda: len(set(written)) == 3)
    assert (await collections(stack.sql))["keywords"]["model"] == KEYWORDS_VERSION
