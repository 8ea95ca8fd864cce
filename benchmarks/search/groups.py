"""Search in one organisation's notes, first without readers and then with all of them restricted to groups.

    .venv/bin/python -m benchmarks.search.groups [CHUNKS]

The words and vectors are made up, and go straight into Postgres and the store. Queries take the whole way.
"""

import asyncio
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import qdrant_edge as edge

from benchmarks.search.rig import Rig, import_notes, open_rig
from benchmarks.search.speed import p95, search_ms, show_row
from indexer.embedding.embedder import unit
from indexer.keywords import query_keywords
from indexer.store import shard
from indexer.store.interface import Point, Values, labels
from shared.notes.access import audiences_of_note
from shared.owners import org_key
from tests.support.client import Client, token_for
from tests.support.waiting import eventually

GROUPS = [f"group-{number}" for number in range(50)]
CHUNKS_IN_A_NOTE = 50
QUERIES = 60

_ORG = "acme"
_OWNER = org_key(_ORG)
_WORDS = 5000
# Above the ids of what is uploaded.
_FIRST_ID = 1000


async def measure(chunks: int) -> None:
    note_ids = range(_FIRST_ID, _FIRST_ID + chunks // CHUNKS_IN_A_NOTE)
    async with open_rig(jwt_org_claim="org", jwt_groups_claim="groups") as rig:
        await import_notes(rig.cluster.user(), {"warm-up.md": "This makes the collections."})
        await rig.indexer.stop()
        await _fill_postgres(rig, note_ids)
        await _in_each_shard(rig, _fill_shard, note_ids)
        await _start_indexer(rig)
        without = await _p95_of(rig, [])

        await rig.indexer.stop()
        await _in_each_shard(rig, _restrict_shard, note_ids)
        readers = [(note_id, _readers(note_id)) for note_id in note_ids]
        await rig.sql.executemany("UPDATE notes SET readers = $2 WHERE id = $1", readers)
        await _start_indexer(rig)
        print("| Case | Measured | Beside | Ratio |\n|---|---|---|---|")
        for count in (len(GROUPS), 5):
            ours = await _p95_of(rig, GROUPS[:count])
            case = f"Search in {chunks:,} chunks by a member of {count} of {len(GROUPS)} groups, p95"
            show_row(case, f"{ours:.0f} ms", f"without groups, {without:.0f} ms", ours / without)


async def _p95_of(rig: Rig, groups: list[str]) -> float:
    user = Client(rig.cluster.http, rig.cluster.user().url, "ada", token_for("ada", org=_ORG, groups=groups))
    times = [await search_ms(user, " ".join(_words(seed, 1, 8)[0])) for seed in range(QUERIES + 5)]
    return p95(times[5:])


async def _start_indexer(rig: Rig) -> None:
    """Waits until it has compared the store with Postgres, and found nothing to do."""
    started = await rig.sql.fetchval("SELECT now()")
    await rig.indexer.start()

    async def is_idle() -> bool:
        await asyncio.sleep(0.5)
        audited = await rig.sql.fetchval("SELECT bool_and(audited_at > $1) FROM note_collections", started)
        return audited and (await rig.cluster.user().get("/v1/search", q="ready"))["mode"] == "hybrid"

    await eventually(is_idle, seconds=300)
    assert not await rig.sql.fetchval("SELECT count(*) FROM note_tasks")


async def _fill_postgres(rig: Rig, note_ids: range) -> None:
    await rig.sql.execute("INSERT INTO note_owners (owner) VALUES ($1)", _OWNER)
    await rig.sql.execute(
        """WITH made AS (
            INSERT INTO notes (id, owner, path, revision, edition, served_edition) OVERRIDING SYSTEM VALUE
            SELECT id, $1, '@org/' || id || '.md', 1, 1, 1 FROM unnest($2::bigint[]) id RETURNING id
        )
        INSERT INTO note_revisions
            (id, note_id, revision, author, sha256, size, stored_bytes, given_tags, tags, tag_keys)
        SELECT gen_random_uuid(), id, 1, 'user', '', 0, 0, '{}', '{}', '{}' FROM made""",
        _OWNER,
        note_ids,
    )
    rows = (
        (chunk_id, note_id, 1, 1, position, " ".join(words))
        for note_id in note_ids
        for position, (chunk_id, words) in enumerate(_chunks(note_id))
    )
    columns = ["id", "note_id", "edition", "revision", "position", "text"]
    await rig.sql.copy_records_to_table("note_chunks", records=rows, columns=columns)
    await rig.sql.execute("ANALYZE")


async def _in_each_shard(rig: Rig, work: Callable[[Path, int | None, range], None], note_ids: range) -> None:
    shards = [
        (rig.data_dir / "vectors" / name, size)
        for name, size in await rig.sql.fetch("SELECT name, size FROM note_collections")
    ]
    with ProcessPoolExecutor(len(shards), get_context("spawn"), max_tasks_per_child=1) as pool:
        await asyncio.gather(*(asyncio.wrap_future(pool.submit(work, *each, note_ids)) for each in shards))


def _fill_shard(folder: Path, size: int | None, note_ids: range) -> None:
    chance, tenants, points = np.random.default_rng(0), labels([_OWNER]), []
    for note_id in note_ids:
        for chunk_id, words in _chunks(note_id):
            values: Values = (
                unit(chance.normal(size=size)).tolist() if size else {_term(word): 1.0 for word in words}
            )
            points.append(Point(chunk_id, values, tenants, []))
        if len(points) >= 20_000 or note_id == note_ids[-1]:
            shard.upsert(folder, points)
            points = []
    shard.compact(folder)


def _restrict_shard(folder: Path, _: int | None, note_ids: range) -> None:
    opened = edge.EdgeShard.load(str(folder))
    for note_id in note_ids:
        payload = {"tenant": labels(audiences_of_note(_OWNER, _readers(note_id)))}
        opened.update(edge.UpdateOperation.set_payload(list(_chunk_ids(note_id)), payload))
    opened.optimize()
    opened.close()


def _readers(note_id: int) -> list[str]:
    chance = random.Random(note_id)
    return chance.sample(GROUPS, chance.randint(1, 3))


def _chunk_ids(note_id: int) -> range:
    return range(note_id * CHUNKS_IN_A_NOTE, (note_id + 1) * CHUNKS_IN_A_NOTE)


def _chunks(note_id: int) -> Iterator[tuple[int, list[str]]]:
    return zip(_chunk_ids(note_id), _words(note_id, CHUNKS_IN_A_NOTE, 40), strict=True)


def _words(seed: int, texts: int, length: int) -> list[list[str]]:
    """Makes texts of words that are as frequent as Zipf's law says."""
    ranks = np.exp(np.random.default_rng(seed).uniform(0, np.log(_WORDS), (texts, length))).astype(int)
    return [[f"w{rank}" for rank in text] for text in ranks.tolist()]


@cache
def _term(word: str) -> int:
    return next(iter(query_keywords(word)))


if __name__ == "__main__":
    asyncio.run(measure(int(sys.argv[1]) if sys.argv[1:] else 200_000))
