"""The request and response types of the indexer's search API."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, Literal, TypeVar
from uuid import UUID

from shared.notes.access import Reader

MAX_QUERY_LENGTH = 2000
MAX_HITS = 100

Mode = Literal["hybrid", "keywords", "vectors"]
T = TypeVar("T")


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
    # In a search of chats, the one to leave out.
    without_chat: UUID | None = None

    @property
    def reader(self) -> Reader:
        return Reader(self.user_id, self.groups, self.admin)


@dataclass(slots=True)
class Hit:
    id: str
    path: str
    revision: int
    text: str
    score: float
    """Orders the hits of one search. It does not say whether the best is any good; `weak` does."""
    also_in: list[str] = field(default_factory=list)
    """Up to ten other notes that hold the same text. They are not listed as hits."""
    url: str | None = None
    title: str | None = None
    page: int | None = None
    """The page of a PDF, or the slide, that holds the text."""


@dataclass(slots=True)
class ChatHit:
    chat_id: UUID
    message_id: UUID
    text: str
    """A passage of the message."""
    role: str
    question: str | None
    """The start of the question, if the message is part of an answer."""
    title: str | None
    """The chat's title."""
    created_at: datetime
    score: float


@dataclass(slots=True)
class Found(Generic[T]):
    items: list[T]
    mode: Mode
    """As asked, but `keywords` while the embedder is loading or down."""
    weak: bool
    """True if even the best hit is probably about something else."""
    next_cursor: None = None
