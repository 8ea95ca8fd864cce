"""Runs a search. The vector store finds candidates that the user may read, and Postgres gives their text."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Select, func, literal, select, true

from indexer.catalog import Catalog
from indexer.keywords import Keywords, coverage, names_in, query_keywords, searchable
from indexer.search.by_meaning import EmbeddedQuery, SearchByMeaning
from indexer.search.fusion import CANDIDATES, Evidence, fuse, is_weak
from indexer.store.interface import Scope, Scores, VectorStore, label, labels
from indexer.words import count_words
from shared.db.engine import Database
from shared.db.note_tables import note_chunks, note_revisions, notes
from shared.db.rows import Row
from shared.notes.access import Reader, group_audiences, may_read
from shared.notes.paths import owners_seen_by
from shared.notes.reading import LINK, is_in
from shared.notes.search import Found, Hit, Search
from shared.notes.tags import tag_key
from shared.text import estimate_tokens

_MOST_CANDIDATES = 2000
_MOST_COPIES_NAMED = 10
# A shorter text, such as "Default: none", takes its meaning from its headings and its note.
_LEAST_TOKENS_OF_A_COPY = 10
_HEADINGS = re.compile(r"\A(?:#{1,6}\s.*\n)+\n")
_SERVED = (
    select(*note_chunks.c["id", "revision", "position", "text", "page"], notes.c.path, *LINK)
    .select_from(note_chunks.join(notes).join(note_revisions))
    .where(
        note_chunks.c.edition == notes.c.served_edition, note_revisions.c.revision == note_chunks.c.revision
    )
)


@dataclass(frozen=True, slots=True)
class Corpus:
    """What a search looks through: notes, or chats."""

    scope: Scope
    # Selects at least the `id` and `text` of the chunks that may be shown. The vector store may be behind it.
    served: Select[*tuple[Any, ...]]
    # Whether the rows also have a `path` and a `position`. Only then do copies of a text count as one.
    has_paths: bool


@dataclass(frozen=True, slots=True)
class Passage:
    # The chunks that hold the text, as rows of `Corpus.served`, the best match first.
    rows: list[Row]
    text: str
    score: float


Rerank = Callable[[Search, list[Passage]], Awaitable[list[Passage]]]


@dataclass(frozen=True, slots=True)
class _Candidates:
    # The chunks that have one text go by the id of the first, which is the one that is shown.
    copies: dict[int, list[Row]]
    keywords: Scores
    # None if vectors could not be asked.
    vectors: Scores | None


@dataclass(frozen=True, slots=True)
class Searcher:
    db: Database
    store: VectorStore
    catalog: Catalog
    by_meaning: SearchByMeaning
    rerank: Rerank | None

    async def search(self, search: Search) -> Found[Hit]:
        """Searches the notes that the user may read."""
        served = _SERVED.where(may_read(search.reader), is_in(search.folders))
        found = await self.rank(search, Corpus(scope_of(search.reader, search.tag), served, has_paths=True))
        return Found([_hit(each) for each in scaled(found.items[: search.limit])], found.mode, found.weak)

    async def rank(self, search: Search, corpus: Corpus) -> Found[Passage]:
        """Returns the best passages in order: at least `search.limit`, if so many match."""
        if not search.query.strip():
            return Found(items=[], mode=search.mode, weak=True)
        embedding = asyncio.create_task(self._embed(search))
        try:
            found = await self._candidates(search, corpus, embedding)
            meaning = await embedding
        finally:
            embedding.cancel()
        first = next((found.copies[point][0] for point in found.keywords), None)
        best = searchable(first.path if corpus.has_paths else "", [], first.text) if first else ""
        evidence = Evidence(
            words=count_words(search.query),
            understood=meaning.query.understood if meaning else 0,
            coverage=coverage(search.query, best) if best else 0,
            has_name=bool(names_in(search.query) & names_in(best)),
        )
        scores = fuse(found.keywords, found.vectors or {}, evidence)
        hits = [
            Passage(rows, rows[0].text, scores[id_]) for id_, rows in found.copies.items() if id_ in scores
        ]
        hits.sort(key=lambda hit: -hit.score)
        if self.rerank and search.mode == "hybrid" and not evidence.has_name:
            hits = await self.rerank(search, hits)
        return Found(
            items=hits,
            mode="keywords" if found.vectors is None else search.mode,
            weak=is_weak(found.vectors or {}, evidence, meaning.weak_similarity if meaning else 0),
        )

    async def _embed(self, search: Search) -> EmbeddedQuery | None:
        if search.mode == "keywords":
            return None
        return await self.by_meaning.embed(search.query, search.user_id)

    async def _candidates(
        self, search: Search, corpus: Corpus, embedding: Awaitable[EmbeddedQuery | None]
    ) -> _Candidates:
        terms = await asyncio.to_thread(query_keywords, search.query) if search.mode != "vectors" else {}
        scope = corpus.scope
        wanted = depth = max(CANDIDATES, search.limit)
        # Room for a few copies saves most searches a second round.
        depth += 10
        while True:
            keywords, vectors = await asyncio.gather(
                self._by_keywords(terms, scope, depth), self._by_vectors(embedding, scope, depth)
            )
            rankings = [keywords, vectors or {}]
            async with self.db.connection() as conn:
                rows = list(await conn.execute(_among(corpus.served, rankings[0] | rankings[1])))
            copies = _group_copies(rows, rankings) if corpus.has_paths else {row.id: [row] for row in rows}
            kept = [_best_of_each(ranking, copies, wanted) for ranking in rankings]
            # Copies, and the points of deleted chunks or of an edition that does not serve yet, take up room.
            crowded = any(
                len(ranking) == depth and len(left) < wanted
                for ranking, left in zip(rankings, kept, strict=True)
            )
            if not crowded or depth >= _MOST_CANDIDATES:
                return _Candidates(copies, kept[0], vectors and kept[1])
            depth = min(8 * depth, _MOST_CANDIDATES)

    async def _by_keywords(self, terms: Keywords, scope: Scope, depth: int) -> Scores:
        return (
            await self.store.query(self.catalog.known["keywords"].name, terms, scope, depth) if terms else {}
        )

    async def _by_vectors(
        self, embedding: Awaitable[EmbeddedQuery | None], scope: Scope, depth: int
    ) -> Scores | None:
        meaning = await embedding
        return await self.by_meaning.nearest(meaning, scope, depth) if meaning else None


def scaled(passages: list[Passage]) -> list[Passage]:
    """Divides the scores by that of the first passage."""
    return [replace(each, score=round(each.score / passages[0].score, 5)) for each in passages]


def scope_of(reader: Reader, tag: str | None = None) -> Scope:
    """Returns the vector store's filter for the notes that this reader may read."""
    key = tag_key(tag or "")
    return Scope(
        labels(owners_seen_by(reader.user_id)), label(key) if key else None, labels(group_audiences(reader))
    )


def _among(served: Select[*tuple[Any, ...]], chunk_ids: Iterable[int]) -> Select[*tuple[Any, ...]]:
    """Selects those of these chunks that are served, the newest first."""
    wanted = func.unnest(literal(list(chunk_ids), ARRAY(BigInteger))).table_valued("id").render_derived()
    # The limit makes Postgres look up each chunk. A cached plan for a join may read all that the user has.
    found = served.where(note_chunks.c.id == wanted.c.id).limit(1).lateral()
    return select(found).select_from(wanted.join(found, true())).order_by(found.c.id.desc())


def _group_copies(rows: list[Row], rankings: list[Scores]) -> dict[int, list[Row]]:
    """Groups duplicate chunks (same text apart from headings and spacing), with the best match first."""
    groups: dict[str | int, list[Row]] = {}
    for row in sorted(
        rows, key=lambda row: (*(-ranking.get(row.id, -1) for ranking in rankings), row.path, row.position)
    ):
        body = " ".join(_HEADINGS.sub("", row.text).split())
        key = body if estimate_tokens(body) >= _LEAST_TOKENS_OF_A_COPY else row.id
        groups.setdefault(key, []).append(row)
    return {group[0].id: group for group in groups.values()}


def _best_of_each(ranking: Scores, copies: dict[int, list[Row]], count: int) -> Scores:
    """Scores each group of duplicates by its best chunk, and returns the top `count` groups in order."""
    found = {
        first: [ranking[row.id] for row in group if row.id in ranking] for first, group in copies.items()
    }
    best = [(first, max(scores)) for first, scores in found.items() if scores]
    return dict(sorted(best, key=lambda pair: -pair[1])[:count])


def _hit(passage: Passage) -> Hit:
    row = passage.rows[0]
    also_in = sorted({each.path for each in passage.rows} - {row.path})[:_MOST_COPIES_NAMED]
    return Hit(
        f"{row.path}#{row.position}",
        row.path,
        row.revision,
        row.text,
        passage.score,
        also_in,
        row.url,
        row.title,
        row.page,
    )
