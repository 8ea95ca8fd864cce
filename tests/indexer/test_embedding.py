"""Remote endpoints, and what search and the index do when the embedder fails."""

import pytest
from aiohttp import web

from anabranch.local.ports import free_port
from anabranch.testing.embeddings import vector_of
from indexer.embedding.embedder import EmbedderError, unit
from indexer.embedding.remote import RemoteEmbedder
from tests.gateway.notes.embeddings import KEY
from tests.gateway.notes.helpers import add_indexer, found, indexed, put, settled
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

TEN_SECTIONS = "".join(f"# Part {number}\nThe old walrus.\n" for number in range(10))


@pytest.fixture
async def remote(stack, embeddings, request):
    db = stack.gateways[0].app.state.gateway.db
    embedder = RemoteEmbedder(stack.settings, embeddings.url + getattr(request, "param", ""), db)
    yield embedder
    await embedder.close()


@pytest.mark.parametrize(
    ("remote", "batch"), [("", 10), ("/embeddings", 10), ("/embeddings/multimodal", 1)], indirect=["remote"]
)
async def test_each_text_gets_its_own_vector(remote, batch):
    texts = [f"text {number}" for number in range(remote.batch)]
    vectors = await remote.passages(texts, None)
    assert remote.batch == batch
    assert vectors == [pytest.approx(unit(vector_of(text))) for text in texts]


@pytest.mark.parametrize(
    "answer",
    [
        {"text": f"<html>{KEY}"},
        {"text": '{"data": []}'},
        {"text": '{"data": [{"embedding": [0, 0]}]}'},
        {"text": '{"data": [{"embedding": "base64"}]}'},
    ],
)
async def test_a_bad_answer_is_an_error_and_a_failed_call(stack, user, remote, embeddings, answer):
    embeddings.instead = lambda texts: web.Response(**answer)
    with pytest.raises(EmbedderError) as raised:
        await remote.query("text", user.id)
    assert KEY not in str(raised.value)
    (row,) = await stack.sql.fetch("SELECT status, estimated FROM ledger WHERE user_id = $1", user.id)
    assert tuple(row) == ("failed", True)


@pytest.mark.parametrize("status", [400, 401, 429, 503, None])
async def test_a_call_that_was_refused_is_not_billed(stack, user, embeddings, status):
    embeddings.fail(status)
    url = embeddings.url if status else f"http://127.0.0.1:{free_port()}"
    settings = stack.settings.model_copy(update={"embedding_price": 2.0})
    embedder = RemoteEmbedder(settings, url, stack.gateways[0].app.state.gateway.db)
    with pytest.raises(EmbedderError) as raised:
        await embedder.passages(["A text of several tokens."], user.id)
    await embedder.close()
    assert KEY not in str(raised.value)
    rows = await stack.sql.fetch(
        "SELECT status, prompt_tokens, cost, estimated FROM ledger WHERE user_id = $1", user.id
    )
    assert list(map(tuple, rows)) == [("failed", 0, 0, False)]


async def test_calls_are_in_the_ledger(stack, user, embeddings):
    await indexed(user, {"a.md": TEN_SECTIONS})
    await found(user, "walrus")
    rows = await stack.sql.fetch(
        "SELECT purpose, model, status, prompt_tokens FROM ledger WHERE user_id = $1 ORDER BY created_at",
        user.id,
    )
    assert list(map(tuple, rows)) == [("embedding", "bag-of-words", "done", tokens) for tokens in (70, 7)]


async def test_only_changed_chunks_are_embedded_again(user, embeddings):
    await indexed(user, {"a.md": TEN_SECTIONS})
    embeddings.requests.clear()
    await put(user, "a.md", "# New\nAn otter.\n" + TEN_SECTIONS, tag="retagged")
    assert (await settled(user))["chunks"] == 11
    assert embeddings.texts == ["# New\n\nAn otter."]


async def test_a_note_shrinks_while_the_embedder_fails(user, embeddings):
    await indexed(user, {"a.md": TEN_SECTIONS})
    embeddings.fail(503, when=lambda texts: "otter" in texts[0])
    await put(user, "a.md", "The new otter.")

    async def has_failed():
        return (await user.get("/v1/index"))["embedder_error"]

    assert "503" in await eventually(has_failed)
    assert await found(user, "walrus", "revision", limit=20) == [1] * 10
    embeddings.mend()
    index = await settled(user)
    assert (index["chunks"], index["embedder_error"]) == (1, None)
    assert await found(user, "walrus otter", "text") == ["The new otter."]


@pytest.mark.parametrize("status", [400, 500])
async def test_a_text_that_the_endpoint_refuses_fails_alone(user, embeddings, status):
    embeddings.fail(status, when=lambda texts: any("forbidden" in text for text in texts))
    await indexed(user, {"a.md": TEN_SECTIONS + "# Last\nA forbidden fruit.", "b.md": "Fine."})
    assert [note["status"] for note in (await user.get("/v1/notes"))["items"]] == ["failed", "indexed"]
    assert (await found(user, "fruit", "id"))[0] == "a.md#10"


async def test_a_passing_fault_fails_no_note(user, embeddings):
    embeddings.fail(500, when=lambda texts: len(embeddings.requests) == 1)
    assert (await indexed(user, {"a.md": "quince"}))["failed"] == 0


async def test_a_note_that_was_refused_is_whole_under_another_model(new_notes_stack, embeddings):
    stack = await new_notes_stack()
    indexer, user = await add_indexer(stack), stack.user()
    embeddings.fail(400, when=lambda texts: "forbidden" in texts)
    assert (await indexed(user, {"a.md": "forbidden"}))["failed"] == 1
    await indexer.stop()
    embeddings.mend()
    await add_indexer(stack, embedding_model="another")

    async def is_whole():
        return not (await settled(user))["failed"] and embeddings.texts.count("forbidden") == 3

    await eventually(is_whole)


async def test_a_search_by_vectors_alone_names_the_embedder_if_that_is_down(user, embeddings):
    await indexed(user, {"a.md": "quince"})
    assert await found(user, " ", mode="vectors") == []
    embeddings.fail(503)
    response = await user.request("GET", "/v1/search", params={"q": "quince", "mode": "vectors"})
    assert response.status_code == 503 and "The embedder" in response.text


async def test_an_endpoint_that_refuses_everything_fails_no_note(user, embeddings):
    embeddings.fail(400)
    await put(user, "a.md", "quince")
    await eventually(lambda: embeddings.texts.count("test") > 1)
    embeddings.mend()
    assert (await settled(user))["failed"] == 0


async def test_search_works_throughout_a_rebuild(user, embeddings):
    embeddings.gate.release()
    await indexed(user, {"a.md": "A gated walrus."})
    before = await user.get("/v1/search", q="walrus")
    assert (await user.post("/v1/index/rebuild"))["pending"] == 1
    await eventually(lambda: embeddings.texts.count("A gated walrus.") == 2)
    assert await found(user, "walrus", "text") == ["A gated walrus."]
    embeddings.open_gate()
    await settled(user)
    assert await user.get("/v1/search", q="walrus") == before


async def test_an_import_does_not_starve_another_user(stack, user, embeddings):
    await put(user, "big.md", "".join(f"# Part {number}\nA gated line.\n" for number in range(400)))
    await eventually(lambda: len(embeddings.requests) == 4)
    other = stack.user()
    await put(other, "small.md", "quince")
    assert await eventually(lambda: found(other, "quince")) == ["small.md"]
    # Enough for the four lanes to end the batches that they hold, and far from enough for the import.
    for _ in range(20):
        embeddings.gate.release()
    await settled(other)
    assert (await user.get("/v1/index"))["pending"] == 1
    await user.delete("/v1/notes/big.md")
    embeddings.open_gate()


async def test_without_its_model_the_indexer_searches_by_keywords(new_stack, tmp_path):
    stack = await new_stack(
        workers=0, data_dir=tmp_path, embedding_model=str(tmp_path), stale_chunk_seconds=0.1
    )
    indexer, user = await add_indexer(stack), stack.user()
    for text in ("The old walrus.", "The new otter."):
        await put(user, "a.md", text)
        assert await eventually(lambda text=text: found(user, text, "text")) == [text]
    assert (await user.get("/v1/search", q="otter"))["mode"] == "keywords"
    index = await user.get("/v1/index")
    assert (index["pending"], index["keywords_only"]) == (1, 1)
    assert "ANABRANCH_EMBEDDING_MODEL" in index["embedder_error"]
    ready = await stack.http.get(f"{indexer.url}/readyz")
    assert (ready.status_code, ready.json()["checks"]["embedder"]) == (200, "down")
