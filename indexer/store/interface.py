"""The vector store interface. An outage or a missing collection always raises `Unavailable`."""

import hashlib
from dataclasses import dataclass, field
from typing import Protocol

# Keyword weights by term, or a dense vector.
Values = dict[int, float] | list[float]
Scores = dict[int, float]

VECTOR = "v"


class StoreRefused(Exception):
    """The vector store is reachable but rejected the request as invalid."""


@dataclass(frozen=True, slots=True)
class Point:
    id: int
    values: Values
    # Its owner or, if its note is restricted, each group that may read it.
    tenants: list[str]
    tags: list[str]


@dataclass(frozen=True, slots=True)
class Scope:
    """Restricts a query to some tenants and an optional tag. Keyword IDF counts only those tenants."""

    owners: list[str]
    tag: str | None
    groups: list[str] = field(default_factory=list)

    @property
    def tenants(self) -> list[str]:
        return self.owners + self.groups


class VectorStore(Protocol):
    async def check_version(self) -> None:
        """Raises `StartupError` if the store is too old for our queries."""

    async def names(self) -> list[str]: ...

    async def holds(self, name: str) -> bool: ...

    async def create(self, name: str, size: int | None) -> None:
        """Creates a collection of vectors of that size or, without a size, one of keywords."""

    async def remove(self, name: str) -> None: ...

    async def upsert(self, name: str, points: list[Point]) -> None: ...

    async def delete(self, name: str, ids: list[int]) -> None: ...

    async def query(self, name: str, values: Values, scope: Scope, limit: int) -> Scores:
        """Returns the scores of the nearest points, the best first."""

    async def ids(self, name: str, after: int, limit: int) -> list[int]:
        """Returns the ids that follow `after`, in rising order."""

    async def compact(self, name: str) -> None:
        """Reclaims the space of deleted points, if the store does not do so itself. May block queries."""

    async def close(self) -> None: ...


def label(name: str) -> str:
    """Hashes an owner id or a tag, so that the vector store holds no user-supplied text."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def labels(names: list[str]) -> list[str]:
    return [label(name) for name in names]
