"""Defines what the indexer needs of an embedder."""

import hashlib
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shared.settings import Settings

Vector = NDArray[np.float32]


class EmbedderError(Exception):
    """The embedder is not working. Users see the message, so it holds no key, URL or text."""


class TextRefused(EmbedderError):
    """The fault may lie with the texts that were sent."""


class RequestBroke(EmbedderError):
    """A request timed out or broke down. That is an outage, unless other texts get through."""


@dataclass(frozen=True, slots=True)
class QueryVector:
    vector: Vector
    # From 0 to 1: how much of the query is in a script that the model knows, as far as can be told.
    understood: float = 1.0


class Embedder(Protocol):
    # Texts in one call of `passages`, and such calls at a time.
    batch: int
    lanes: int

    async def load(self) -> None:
        """Makes the model ready. It returns at once after it has succeeded."""

    async def passages(self, texts: list[str], user_id: str | None) -> list[Vector]:
        """Raises `OverBudget` if the model is paid for, and the user may not pay now."""

    async def query(self, text: str, user_id: str) -> QueryVector:
        """Answers or fails within seconds, whatever `passages` is doing."""

    async def close(self) -> None: ...


def model_identity(settings: Settings) -> str:
    """Vectors can be compared only while this stays the same."""
    variant = (settings.embedding_url, settings.embedding_pooling, settings.embedding_passage_prefix)
    return f"{settings.embedding_model}@{hashlib.sha256(repr(variant).encode()).hexdigest()[:8]}"


def unit(vector: Vector) -> Vector:
    return (vector / np.linalg.norm(vector)).astype(np.float32)
