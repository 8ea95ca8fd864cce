"""Answers a search. The store only proposes chunks; Postgres says which of them this user may be given."""

import asyncio
from collections.abc import Awaitable

from sqlalchemy import text

from indexer.catalog import Catalog
from indexer.embedding.embedder import Embedder, EmbedderError, QueryVector
from indexer.keywords import Keywords, query_keywords
from indexer.search.fusion import fuse
from indexer.store.interface import Scope, Scores, VectorStore, label
from shared.db.engine import AnyRow, Database
from shared.errors import Unavailable
from shared.notes.paths import owners_seen_by
from shared.notes.search import Found, Hit, Search
from shared.notes.tags import tag_key

_CANDIDATES = 30
_MOST_CANDIDATES = 2000

_SERVED = text("""
    SELECT c.id, n.path, c.revision, c.position, c.text FROM note_chunks c JOIN notes n ON n.id = c.note_id
    WHERE c.id = ANY(:ids) AND n.owner = ANY(:owners) AND c.edition = n.served_edition
""")


class Searcher:
    def __init__(self, db: Database, store: VectorStore, embedder: Embedder, catalog: Catalog) -> None:
        self._db = db
        self._store = store
        self._embedder = embedder
        self._catalog = catalog

    async def search(self, search: Search) -> Found:
        owners = owners_seen_by(search.user_id)
        tag = tag_key(search.tag or "")
        scope = Scope([label(owner) for owner in owners], label(tag) if tag else None)
        terms = query_keywords(search.query)
        meaning = asyncio.create_task(self._meaning(search))
        depth = max(_CANDIDATES, 2 * search.limit)
        try:
            while True:
                keywords, dense = await asyncio.gather(
                    self._by_keywords(terms, scope, depth), self._by_meaning(meaning, scope, depth)
                )
                halves = [keywords, dense or {}]
                rows = await self._served(owners, {point for half in halves for point in half})
                served = [{point: score for point, score in half.items() if point in rows} for half in halves]
                # Points of deleted chunks, or of an edition that does not serve yet, can crowd out the rest.
                crowded = any(
                    len(half) == depth and len(kept) < search.limit
                    for half, kept in zip(halves, served, strict=True)
                )
                if not crowded or depth >= _MOST_CANDIDATES:
                    break
                depth *= 8
            query = await meaning
        finally:
            meaning.cancel()
        scores = fuse(served[0], served[1], query.understood if query else 0)
        hits = sorted((_hit(rows[point], score) for point, score in scores.items()), key=_rank)
        return Found(hits[: search.limit], "keywords" if dense is None else "hybrid", weak=not hits)

    async def _meaning(self, search: Search) -> QueryVector | None:
        try:
            return await self._embedder.query(search.query, search.user_id)
        except EmbedderError:
            return None

    async def _by_keywords(self, terms: Keywords, scope: Scope, depth: int) -> Scores:
        if not terms:
            return {}
        return await self._store.query(self._catalog.known["keywords"].name, terms, scope, depth)

    async def _by_meaning(
        self, meaning: Awaitable[QueryVector | None], scope: Scope, depth: int
    ) -> Scores | None:
        query, collection = await meaning, self._catalog.known.get("vector")
        if query is None or collection is None or collection.model != self._catalog.model:
            return None
        if collection.size != len(query.vector):
            return None
        try:
            return await self._store.query(collection.name, query.vector.tolist(), scope, depth)
        except Unavailable:
            return None

    async def _served(self, owners: list[str], ids: set[int]) -> dict[int, AnyRow]:
        async with self._db.connection() as conn:
            return {row.id: row for row in await conn.execute(_SERVED, {"ids": list(ids), "owners": owners})}


def _hit(row: AnyRow, score: float) -> Hit:
    return Hit(f"{row.path}#{row.position}", row.path, row.revision, row.text, round(score, 4))


def _rank(hit: Hit) -> tuple[float, str]:
    return -hit.score, hit.id
