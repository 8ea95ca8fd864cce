"""A search and its result, as they travel to and from the indexer."""

from dataclasses import dataclass
from typing import Literal

MAX_QUERY_LENGTH = 2000
MAX_HITS = 100


@dataclass(slots=True)
class Search:
    user_id: str
    query: str
    limit: int
    tag: str | None = None


@dataclass(slots=True)
class Hit:
    id: str
    path: str
    revision: int
    text: str
    # Orders the hits of one search. It does not say whether the best is any good; `weak` does.
    score: float


@dataclass(slots=True)
class Found:
    items: list[Hit]
    # `keywords` while the embedder is loading or down.
    mode: Literal["hybrid", "keywords"]
    weak: bool
    next_cursor: None = None
