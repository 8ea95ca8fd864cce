"""A reranker reorders the best hits. If it fails, they stay as they were."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from prometheus_client import REGISTRY

from indexer.models.files import find_model
from indexer.models.model import OnnxModel
from indexer.models.tokenizer import tokenize_pairs
from indexer.search.reranker import Reranker
from indexer.search.searcher import Passage
from shared.errors import Unavailable
from shared.settings import Settings
from tests.gateway.notes.helpers import add_indexer, found, indexed

SMALL_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = "How many people live in Berlin?"
ANSWER = "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers."
ASIDE = "Berlin is well known for its museums."


def failures():
    return REGISTRY.get_sample_value("anabranch_reranks_total", {"outcome": "failed"})


async def test_an_endpoint_reorders_the_best_hits_and_its_failures_cost_no_search(new_notes_stack):
    requests, fault = [], None

    async def prefer_the_last(request):
        requests.append((request.headers["authorization"], body := await request.json()))
        if fault == "hangs":
            await asyncio.Event().wait()
        results = [{"index": n, "relevance_score": n / 10} for n in range(len(body["documents"]))]
        return web.Response(**fault) if fault else web.json_response({"results": results[::-1]})

    app = web.Application()
    app.router.add_post("/v1/rerank", prefer_the_last)
    async with TestServer(app, shutdown_timeout=0.05) as server:
        settings = {"rerank_url": str(server.make_url("/v1")), "rerank_model": "big", "rerank_api_key": "key"}
        stack = await new_notes_stack(**settings, rerank_candidates=3, rerank_seconds=1)
        running, user = await add_indexer(stack), stack.user()
        texts = ["fig", "fig plum", "fig plum lime", "fig plum lime pear"]
        await indexed(user, {f"{number}.md": text for number, text in enumerate(texts)})

        hits = (await user.get("/v1/search", q="fig"))["items"]
        assert [hit["path"] for hit in hits] == ["2.md", "1.md", "0.md", "3.md"]
        assert hits == sorted(hits, key=lambda hit: -hit["score"])
        assert requests == [("Bearer key", {"model": "big", "query": "fig", "documents": texts[:3]})]

        for fault in ({"status": 500}, {"text": "<html>"}, {"text": '{"results": []}'}, "hangs"):
            before = failures()
            assert await found(user, "fig") == ["0.md", "1.md", "2.md", "3.md"], fault
            assert failures() == before + 1
        ready = await stack.http.get(f"{running.url}/readyz")
        assert (ready.status_code, ready.json()["checks"]["reranker"]) == (200, "down")
        fault = None
        assert await found(user, "fig", limit=1) == ["2.md"]


@pytest.mark.parametrize("is_there", [True, False])
@pytest.mark.slow
async def test_a_local_model_reorders_if_it_loads(is_there, tmp_path):
    reranker = Reranker(Settings(), SMALL_MODEL if is_there else str(tmp_path))
    await reranker.load()
    hits = [Passage([], ASIDE, 3), Passage([], ANSWER, 2)]
    reordered = await reranker.reorder(QUESTION, hits)
    await reranker.close()
    assert [hit.text for hit in reordered] == ([ANSWER, ASIDE] if is_there else [ASIDE, ANSWER])
    if not is_there:
        with pytest.raises(Unavailable):
            await reranker.check()


@pytest.mark.parametrize(("quantised", "tolerance"), [(False, 0.001), (True, 0.3)])
@pytest.mark.slow
def test_a_model_in_safetensors_gives_the_scores_on_its_card(quantised, tolerance):
    folder, weights = find_model(SMALL_MODEL)
    model = OnnxModel(folder, weights, quantised=quantised)
    scores = [model.run(pair, model.outputs[0]) for pair in tokenize_pairs(folder, QUESTION, [ANSWER, ASIDE])]
    assert [score.item() for score in scores] == pytest.approx([8.607138, -4.320078], abs=tolerance)


@pytest.mark.slow
def test_a_deberta_model_gives_the_scores_that_transformers_does():
    folder, weights = find_model("mixedbread-ai/mxbai-rerank-xsmall-v1")
    model = OnnxModel(folder, weights)
    # In the last text, tokens are far enough apart to share the embeddings of their distances.
    pairs = tokenize_pairs(folder, QUESTION, [ANSWER, ASIDE, " ".join([ASIDE] * 40 + [ANSWER])])
    scores = [model.run(pair, model.outputs[0]).item() for pair in pairs]
    assert scores == pytest.approx([1.9131, -1.6822, -0.5353], abs=0.002)
