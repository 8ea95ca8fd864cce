"""Fuses the keyword and vector rankings, by summing how far each chunk stands out in the two.

A ranking that found the answer has one chunk far above the rest. A ranking that is guessing is nearly
flat, and so adds little. The result does not depend on a model's range of cosine similarities.
"""

import statistics
from dataclasses import dataclass

from indexer.store.interface import Scores

# A chunk's "height" is its score minus the score at this rank.
CANDIDATES = 30

_BM25_WEIGHT = 0.3
# Some chunk shares a word or two with any question. By such luck it gets up to this many mean heights.
_LUCK = 3
# A query of one or two words has a low BM25 score however well it matches. This makes up for it.
_FULL_MATCH_WEIGHT = 0.2
_VECTOR_WEIGHT_BESIDE_A_NAME = 0.1
# Too small to weigh, this keeps the order of the chunks that have no height.
_TIE_BREAK = 0.01


@dataclass(frozen=True, slots=True)
class Evidence:
    # The share of the query that is in a script which the model knows.
    understood: float
    # The share of the query's keywords that the best chunk by keywords holds.
    coverage: float
    # Whether that chunk holds a name of the query, such as `OPS-4117`, which vectors cannot tell from others.
    has_name: bool


def fuse(keywords: Scores, vectors: Scores, evidence: Evidence) -> Scores:
    """Returns each chunk's fused score, always above 0. Both rankings must be ordered best first."""
    by_words, usual_by_words = _heights([*keywords.values(), *[0] * CANDIDATES])
    by_meaning, usual_by_meaning = _heights(list(vectors.values()))
    # The fourth powers count a share only when it is nearly whole.
    full_match = _FULL_MATCH_WEIGHT * evidence.coverage**4 / usual_by_words
    trust = (0.01 + evidence.understood**4) * (_VECTOR_WEIGHT_BESIDE_A_NAME if evidence.has_name else 1)
    # Luck must not reorder what vectors found. Where they are not trusted, it is the best that there is.
    luck = _LUCK * usual_by_words * trust
    rankings = (
        (keywords, [_BM25_WEIGHT * max(0, height - luck) + full_match * height for height in by_words]),
        (vectors, [trust * height / usual_by_meaning for height in by_meaning]),
    )
    scores = dict.fromkeys([*keywords, *vectors], 0.0)
    for ranking, gains in rankings:
        best = max(ranking.values(), default=0)
        for (point, score), gain in zip(ranking.items(), gains, strict=False):
            scores[point] += gain + _TIE_BREAK / (1 + best - score)
    return scores


def is_weak(vectors: Scores, evidence: Evidence, least_similarity: float) -> bool:
    """Returns whether even the best chunk is probably irrelevant, which relative fused scores cannot show."""
    if evidence.has_name:
        return False
    if vectors and evidence.understood > 0.5:
        return max(vectors.values()) < least_similarity and evidence.coverage < 0.75
    return evidence.coverage < 0.4


def _heights(ranked: list[float]) -> tuple[list[float], float]:
    """Returns how far each score is above the last candidate's, and the mean of that over the candidates."""
    floor = min(ranked[:CANDIDATES], default=0)
    heights = [max(0, score - floor) for score in ranked]
    return heights, max(1e-6, statistics.fmean(heights[:CANDIDATES] or [0]))
