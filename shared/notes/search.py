"""The request and response types of the indexer's search API."""

from dataclasses import dataclass, field
from typing import Literal

from shared.notes.access import Reader

MAX_QUERY_LENGTH = 2000
MAX_HITS = 100

Mode = Literal["hybrid", "keywords", "vectors"]


@dataclass(slots=True)
class Search:
    user_id: str
    query: str
    limit: int
    tag: str | None = None
    mode: Mode = "hybrid"
    # Only the notes in these folders, each ending in a slash.
    folders: list[str] | None = None
    groups: list[str] = field(default_factory=list)
    admin: bool = False

    @property
    def reader(self) -> Reader:
        return Reader(self.user_id, self.groups, self.admin)


@dataclass(slots=True)
class Hit:
    id: str
    path: str
    revision: int
    text: str
    # Orders the hits of one search. It does not say whether the best is any good; `weak` does.
    score: float
    # Some of the other notes that hold the same text. They are no hits of their own.
    also_in: list[str] = field(default_factory=list)
    url: str | None = None
    title: str | None = None
    # The page of a PDF, or the slide, that holds the text.
    page: int | None = None


@dataclass(slots=True)
class Found:
    items: list[Hit]
    # As asked, but `keywords` while the embedder is loading or down.
    mode: Mode
    weak: bool
    next_cursor: None = None
