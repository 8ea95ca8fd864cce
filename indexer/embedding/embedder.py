"""The interface that local and remote embedders implement, and the errors that they raise."""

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
    """The embedder rejected a request, possibly because of the texts in it."""


class RequestBroke(EmbedderError):
    """An embedding request timed out or failed midway. It is an outage unless other texts succeed."""


@dataclass(frozen=True, slots=True)
class QueryVector:
    vector: Vector
    # From 0 to 1: how much of the query is in a script that the model knows, as far as can be told.
    understood: float = 1.0
    # How far the vector's scores lie below the query's true cosine similarities, as it may have been centred.
    cosine_offset: float = 0.0


class Embedder(Protocol):
    # The maximum number of texts in one call of `passages`, and of concurrent calls.
    batch: int
    lanes: int

    async def load(self) -> None:
        """Loads the model. Does nothing if it is already loaded."""

    async def passages(self, texts: list[str], user_id: str | None) -> list[Vector]:
        """Embeds texts for indexing. Raises `OverBudget` if the model is paid and the budget is spent."""

    async def query(self, text: str, user_id: str) -> QueryVector:
        """Embeds a search query. Returns or fails within seconds, even while `passages` is busy."""

    async def close(self) -> None: ...


def model_identity(settings: Settings) -> str:
    """Returns an id for the embedding model and its options. Only vectors with the same id are comparable."""
    variant = (settings.embedding_url, settings.embedding_pooling, settings.embedding_passage_prefix)
    return f"{settings.embedding_model}@{hashlib.sha256(repr(variant).encode()).hexdigest()[:8]}"


def unit(vector: Vector) -> Vector:
    return (vector / np.linalg.norm(vector)).astype(np.float32)
