"""Import and search beside the bare embedder and the bare store."""

import asyncio
import itertools
import os
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
from tokenizers import Tokenizer

from benchmarks.search.rig import Rig, import_notes, open_rig, wait_for_index
from indexer.embedding.embedder import Vector, model_identity, unit
from indexer.embedding.local import EmbeddingModel
from indexer.files.chunking import cut_into_chunks
from indexer.keywords import query_keywords
from indexer.models.files import find_model
from indexer.models.tokenizer import tokenize
from indexer.search.fusion import CANDIDATES
from indexer.search.searcher import scope_of
from indexer.store import shard
from shared.notes.access import Reader
from shared.settings import Settings
from tests.support.client import Client
from tests.support.waiting import eventually

SETTINGS = Settings()
IMPORTED_CHUNKS = 400
QUERIES = 100

Embed = Callable[[str], Vector]


class Prose:
    """Words of the model's vocabulary, as frequent as Zipf's law says."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokens = sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)
        vocabulary = [token[1:] for token in tokens if token.startswith("▁")][:25_000]
        self._words = [word for word in vocabulary if word.isascii() and word.isalpha() and len(word) > 1]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self._words) + 1)))
        self._chance = random.Random(0)

    def words(self, count: int) -> str:
        return " ".join(self._chance.choices(self._words, cum_weights=self._weights, k=count))

    def notes(self, sections: int) -> dict[str, str]:
        return {
            f"{number}.md": "".join(f"## {self.words(3)}\n\n{self.words(150)}\n\n" for _ in range(sections))
            for number in range(IMPORTED_CHUNKS // sections)
        }


async def measure(chunks: int) -> None:
    folder, weights = find_model(SETTINGS.embedding_model)
    model = EmbeddingModel(folder, weights)

    def embed(text: str) -> Vector:
        return model.embed(tokenize(folder, text))

    embed("The vocabulary has loaded.")
    prose = Prose(Tokenizer.from_file(str(folder / "tokenizer.json")))
    queries = [prose.words(8) for _ in range(QUERIES)]
    print("| Case | Measured | Beside | Ratio |\n|---|---|---|---|")
    async with open_rig() as rig:
        await import_notes(rig.cluster.user(), {"warm-up.md": "The model has loaded."})
        for sections in (10, 1):
            await import_rate(rig.cluster.user(), embed, prose.notes(sections), sections)
        await search_during_import(rig.cluster.user(), prose, queries)
        await large_index(rig, embed, prose, queries, chunks)


async def import_rate(user: Client, embed: Embed, notes: dict[str, str], sections: int) -> None:
    texts = [
        each for text in notes.values() for each in cut_into_chunks("markdown", text, SETTINGS.chunk_tokens)
    ]
    with ThreadPoolExecutor(min(os.cpu_count(), 8)) as threads:
        bare = len(texts) / _seconds(lambda: list(threads.map(embed, texts)))
    started = time.perf_counter()
    await import_notes(user, notes)
    ours = len(texts) / (time.perf_counter() - started)
    show_row(
        f"Import, chunks a note: {sections}",
        f"{ours:.1f} chunks/s",
        f"bare embedder, {bare:.1f}",
        ours / bare,
    )


async def search_during_import(user: Client, prose: Prose, queries: list[str]) -> None:
    await import_notes(user, {"first.md": "\n\n".join(prose.words(150) for _ in range(50))})
    idle = p95([await search_ms(user, query) for query in queries])
    importing, times = asyncio.create_task(import_notes(user, prose.notes(10))), []
    while not importing.done():
        times.append(await search_ms(user, queries[len(times) % len(queries)]))
        await asyncio.sleep(0.05)
    await importing
    show_row(
        "Search during an import, p95", f"{p95(times):.0f} ms", f"idle, {idle:.0f} ms", p95(times) / idle
    )


async def large_index(rig: Rig, embed: Embed, prose: Prose, queries: list[str], chunks: int) -> None:
    """All are one user's, which is the worst case. The indexer copies them from Postgres, as after a wipe."""
    user = rig.cluster.user()
    await rig.indexer.stop()
    await _add_chunks(rig, user, prose, chunks, len(embed("size")))
    started = time.perf_counter()
    await rig.indexer.start()
    memory = asyncio.create_task(_peak_memory(psutil.Process(rig.indexer.pid), stop := asyncio.Event()))
    await eventually(lambda: _is_ready(rig), seconds=600)
    await wait_for_index(user, poll_seconds=1)
    print(f"| Refill of {chunks:,} chunks | {time.perf_counter() - started:.0f} s | | |", flush=True)
    # A small index is refilled before the embedder has loaded.
    await eventually(lambda: _finds_by_meaning(user), seconds=120)
    ours = statistics.median([await search_ms(user, query) for query in queries])
    stop.set()
    print(f"| Indexer and its child processes, peak memory | {await memory / 2**20:,.0f} MiB | | |")
    await rig.indexer.stop()

    folders = {
        row["kind"]: rig.data_dir / "vectors" / row["name"]
        for row in await rig.sql.fetch("SELECT kind, name FROM note_collections")
    }
    scope = scope_of(Reader(user.id))

    # The indexer asks for keywords in another process while it embeds the query, so the bare store does too.
    with ProcessPoolExecutor(1, get_context("spawn")) as other_process:

        def bare_search(query: str) -> None:
            terms = query_keywords(query)
            by_keywords = other_process.submit(shard.query, folders["keywords"], terms, scope, CANDIDATES)
            assert shard.query(folders["vector"], embed(query).tolist(), scope, CANDIDATES)
            by_keywords.result()

        bare = 1000 * statistics.median(_seconds(bare_search, query) for query in queries)
    show_row(
        f"Search in {chunks:,} chunks, median",
        f"{ours:.0f} ms",
        f"store and embedding, {bare:.0f} ms",
        ours / bare,
    )


async def _add_chunks(rig: Rig, user: Client, prose: Prose, chunks: int, size: int) -> None:
    for number in range(100):
        await user.call("PUT", f"/v1/notes/{number}.md", content="")
    await rig.sql.execute("DELETE FROM note_tasks")
    notes = await rig.sql.fetch(
        "UPDATE notes SET edition = 1, served_edition = 1 WHERE owner = $1 RETURNING id", user.id
    )
    chance, model = np.random.default_rng(0), model_identity(SETTINGS)
    rows = (
        (
            notes[n % 100]["id"],
            1,
            1,
            n // 100,
            prose.words(60),
            model,
            unit(chance.normal(size=size)).tobytes(),
        )
        for n in range(chunks)
    )
    columns = ["note_id", "edition", "revision", "position", "text", "model", "vector"]
    await rig.sql.copy_records_to_table("note_chunks", records=rows, columns=columns)
    await rig.sql.execute("UPDATE note_collections SET audited_at = NULL")


async def _is_ready(rig: Rig) -> bool:
    await asyncio.sleep(0.2)
    return (await rig.cluster.http.get(f"{rig.indexer.url}/readyz")).is_success


async def _finds_by_meaning(user: Client) -> bool:
    await asyncio.sleep(0.2)
    return (await user.get("/v1/search", q="ready"))["mode"] == "hybrid"


async def _peak_memory(process: psutil.Process, stop: asyncio.Event) -> int:
    peak = 0
    while not stop.is_set():
        peak = max(peak, sum(map(_resident, [process, *process.children()])))
        await asyncio.sleep(0.5)
    return peak


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


async def search_ms(user: Client, query: str) -> float:
    started = time.perf_counter()
    found = await user.get("/v1/search", q=query)
    assert (found["mode"], len(found["items"])) == ("hybrid", 10), found
    return 1000 * (time.perf_counter() - started)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def p95(times: list[float]) -> float:
    return statistics.quantiles(times, n=20)[-1]


def show_row(case: str, measured: str, beside: str, ratio: float) -> None:
    print(f"| {case} | {measured} | {beside} | {ratio:.2f} |", flush=True)
