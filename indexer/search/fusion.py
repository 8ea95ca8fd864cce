"""Fuses the keyword and vector rankings into one.

A chunk's score is how far it stands out by vectors, plus how far it stands out by BM25 for each word of the
query. So keywords lead a query of a word or two, and vectors lead a question unless most of its words match.
"""

import statistics
from dataclasses import dataclass

from indexer.store.interface import Scores

# A chunk's "height" in a ranking is its score minus the score at this rank.
CANDIDATES = 30

_KEYWORD_WEIGHT = 1.5
_VECTOR_WEIGHT_BESIDE_A_NAME = 0.1
# Too small to weigh, this keeps the order of the chunks that have no height.
_TIE_BREAK = 0.01


@dataclass(frozen=True, slots=True)
class Evidence:
    # The number of words in the query, at least 1.
    words: int
    # The share of the query that is in a script which the model knows.
    understood: float
    # The share of the query's keywords that the best chunk by keywords holds.
    coverage: float
    # Whether that chunk holds a name of the query, such as `OPS-4117`, which vectors cannot tell from others.
    has_name: bool


def fuse(keywords: Scores, vectors: Scores, evidence: Evidence) -> Scores:
    """Returns each chunk's fused score, always above 0. Both rankings must be ordered best first."""
    # A chunk that holds no keyword has a BM25 of 0.
    by_words = _heights([*keywords.values(), *[0] * CANDIDATES])
    by_meaning = _heights(list(vectors.values()))
    # Models differ in their range of cosines, so heights by vectors are measured in their own mean.
    mean_height = statistics.fmean([height for height in by_meaning if height] or [1])
    # The fourth power counts a query as understood only when nearly all of it is.
    trust = (0.01 + evidence.understood**4) * (_VECTOR_WEIGHT_BESIDE_A_NAME if evidence.has_name else 1)
    scores = dict.fromkeys([*keywords, *vectors], 0.0)
    for ranking, heights, weight in (
        (keywords, by_words, _KEYWORD_WEIGHT / evidence.words),
        (vectors, by_meaning, trust / mean_height),
    ):
        best = max(ranking.values(), default=0)
        for (point, score), height in zip(ranking.items(), heights, strict=False):
            scores[point] += weight * height + _TIE_BREAK / (1 + best - score)
    return scores


def is_weak(vectors: Scores, evidence: Evidence, least_similarity: float) -> bool:
    """Returns whether even the best chunk is probably irrelevant, which relative fused scores cannot show."""
    if evidence.has_name:
        return False
    if vectors and evidence.understood > 0.5:
        return max(vectors.values()) < least_similarity and evidence.coverage < 0.75
    return evidence.coverage < 0.4


def _heights(ranked: list[float]) -> list[float]:
    """Returns how far each score is above the last candidate's."""
    floor = min(ranked[:CANDIDATES], default=0)
    return [max(0, score - floor) for score in ranked]
