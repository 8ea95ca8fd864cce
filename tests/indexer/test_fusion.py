import pytest

from indexer.search.fusion import Evidence, fuse

KEYWORDS = {1: 9.0, 2: 6.0, 3: 2.0}
# Both put point 2 first. The first has the keywords' other hits too; the second has none of them.
AGREEING = {2: 0.8, 1: 0.5, 3: 0.4, 4: 0.2}
UNRELATED = {7: 0.8, 8: 0.5, 9: 0.2}


def ranking(keywords, vectors, understood=1, coverage=1, has_name=False):
    scores = fuse(keywords, vectors, Evidence(understood, coverage, has_name))
    assert all(0 < score <= 1 for score in scores.values())
    return sorted(scores, key=scores.get, reverse=True)


@pytest.mark.parametrize(
    ("vectors", "evidence", "first"),
    [
        (AGREEING, {}, 2),
        (AGREEING, {"understood": 0.3}, 1),
        (AGREEING, {"has_name": True}, 1),
        (UNRELATED, {}, 1),
        (UNRELATED, {"coverage": 0.2}, 7),
    ],
)
def test_vectors_lead_only_when_they_can_be_trusted(vectors, evidence, first):
    assert ranking(KEYWORDS, vectors, **evidence)[0] == first


def test_a_model_s_range_of_cosines_does_not_matter():
    narrow = {point: 0.7 + score / 10 for point, score in AGREEING.items()}
    evidence = Evidence(1, 1, False)
    assert fuse(KEYWORDS, narrow, evidence) == pytest.approx(fuse(KEYWORDS, AGREEING, evidence))


def test_one_half_alone_keeps_its_order():
    long = {point: 1 - point / 100 for point in range(100)}
    assert ranking(long, {}) == ranking({}, long) == list(range(100))
    assert (ranking({}, {1: -0.2}), ranking({}, {})) == ([1], [])
