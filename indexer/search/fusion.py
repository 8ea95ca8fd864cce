"""Joins the keyword and the vector ranking.

With a model that knows the language, vectors deserve twice the weight of keywords. With one that does not,
they are noise, and any fixed weight does harm. So each search decides how far to trust them.
"""

import math
from dataclasses import dataclass

from indexer.store.interface import Scores

# Each ranking is scaled from 1 for its best down to 0 at this place.
CANDIDATES = 30

_MOST_WEIGHT, _LEAST_WEIGHT, _WEIGHT_BESIDE_A_NAME = 2, 0.05, 0.25
# Rankings that agree this much are not doing so by chance.
_CLEAR_AGREEMENT = 0.4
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
    """Scores from 0 to 1."""
    # A chunk with no keyword scores 0, so a short list is scaled down to that.
    by_words = _scaled(keywords, 0 if len(keywords) < CANDIDATES else None)
    by_meaning = _scaled(vectors, None)
    if not by_words or not by_meaning:
        return by_words or by_meaning
    weight = _vector_weight(_agreement(by_words, by_meaning), evidence)
    return {
        point: (by_words.get(point, 0) + weight * by_meaning.get(point, 0)) / (1 + weight)
        for point in by_words.keys() | by_meaning.keys()
    }


def is_weak(vectors: Scores, evidence: Evidence, least_similarity: float) -> bool:
    """Whether even the best chunk is unlikely to be about the query. Scaled scores cannot say."""
    if evidence.has_name:
        return False
    if vectors and evidence.understood > 0.5:
        return max(vectors.values()) < least_similarity and evidence.coverage < 0.75
    return evidence.coverage < 0.4


def _vector_weight(agreement: float, evidence: Evidence) -> float:
    # Disagreement speaks against vectors only if the keywords matched well: fully from a half of them on.
    trust = min(1, max(agreement / _CLEAR_AGREEMENT, 2 - 4 * evidence.coverage))
    weight = _LEAST_WEIGHT + _MOST_WEIGHT * trust**2 * evidence.understood**4
    return min(weight, _WEIGHT_BESIDE_A_NAME) if evidence.has_name else weight


def _agreement(one: Scores, other: Scores) -> float:
    """The cosine of the two."""
    shared = sum(score * other.get(point, 0) for point, score in one.items())
    return shared / (math.hypot(*one.values()) * math.hypot(*other.values()))


def _scaled(scores: Scores, floor: float | None) -> Scores:
    if not scores:
        return {}
    ranked = sorted(scores.values(), reverse=True)
    top, floor = ranked[0], ranked[:CANDIDATES][-1] if floor is None else floor
    if top - floor < 1e-6:
        return dict.fromkeys(scores, 1)
    heights = {point: (score - floor) / (top - floor) for point, score in scores.items()}
    # Below the floor the order is kept, in scores that are too small to weigh.
    return {
        point: (1 - _TIE_BREAK) * max(0, height) + _TIE_BREAK / (2 - height)
        for point, height in heights.items()
    }
