"""Measures how high search, and each of its halves, ranks a passage that answers a question."""

import asyncio
import math
import statistics
import time
from typing import NamedTuple

from benchmarks.search.corpora import Corpus, Question
from benchmarks.search.rig import import_notes, open_rig
from tests.support.client import Client
from tests.support.waiting import eventually


class _Result(NamedTuple):
    reciprocal_rank: float
    ndcg: float
    seconds: float


async def measure(corpora: list[Corpus], settings: dict[str, str]) -> None:
    print("MRR@5 / nDCG@10\n")
    print("| Data | Questions | Keywords | Vectors | Both | Median time of both |\n" + "|---" * 6 + "|")
    async with open_rig(**settings, rerank_seconds=6) as rig:

        async def has_loaded_its_models() -> bool:
            await asyncio.sleep(0.5)
            ready = await rig.cluster.http.get(f"{rig.indexer.url}/readyz")
            return ready.is_success and set(ready.json()["checks"].values()) == {"ok"}

        await eventually(has_loaded_its_models, seconds=600)
        for corpus in corpora:
            user = rig.cluster.user()
            # A path is searched too, so it must not give the passage away.
            paths = {name: f"p{number:04}.md" for number, name in enumerate(corpus.passages)}
            await import_notes(user, {paths[name]: text for name, text in corpus.passages.items()})
            for part, questions in corpus.question_sets.items():
                cells = [", ".join(filter(None, [corpus.name, part])), f"{len(questions):,}"]
                for mode in ("keywords", "vectors", "hybrid"):
                    results = [await _ask(user, question, paths, mode) for question in questions]
                    mrr = statistics.mean(result.reciprocal_rank for result in results)
                    ndcg = statistics.mean(result.ndcg for result in results)
                    cells.append(f"{mrr:.3f} / {ndcg:.3f}")
                cells.append(f"{1000 * statistics.median(result.seconds for result in results):.0f} ms")
                print(f"| {' | '.join(cells)} |", flush=True)


async def _ask(user: Client, question: Question, paths: dict[str, str], mode: str) -> _Result:
    started = time.perf_counter()
    found = await user.get("/v1/search", q=question.text, limit=10, mode=mode)
    seconds = time.perf_counter() - started
    assert found["mode"] == mode
    unseen = {paths[name]: grade for name, grade in question.answers.items()}
    ideal = sorted(unseen.values(), reverse=True)[:10]
    # A passage counts once, however many of its chunks are hits.
    grades = [unseen.pop(hit["path"], 0) for hit in found["items"]]
    reciprocal_rank = next((1 / rank for rank, grade in enumerate(grades[:5], 1) if grade), 0)
    return _Result(reciprocal_rank, _discounted_gain(grades) / _discounted_gain(ideal), seconds)


def _discounted_gain(grades: list[int]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades, 1))
