import pytest

from indexer.search.fusion import Evidence, fuse


def ranking(first, *best, rest, step):
    """Thirty scores: the best ones, and then an even slope."""
    return dict(enumerate([*best, *(rest - step * place for place in range(30 - len(best)))], first))


CLEAR_WORDS, VAGUE_WORDS = ranking(100, 40, rest=8, step=0.1), ranking(100, 7, rest=6, step=0.15)
CLEAR_MEANING, VAGUE_MEANING = ranking(200, 0.8, rest=0.5, step=0.005), ranking(200, rest=0.5, step=0.005)


def order(keywords, vectors, understood=1, coverage=0.4, has_name=False):
    scores = fuse(keywords, vectors, Evidence(understood, coverage, has_name))
    assert all(score > 0 for score in scores.values())
    return sorted(scores, key=scores.get, reverse=True)


@pytest.mark.parametrize(
    ("keywords", "vectors", "evidence", "first"),
    [
        (VAGUE_WORDS, CLEAR_MEANING, {}, 200),
        (VAGUE_WORDS, VAGUE_MEANING, {}, 200),
        (CLEAR_WORDS, VAGUE_MEANING, {}, 100),
        (VAGUE_WORDS, CLEAR_MEANING, {"understood": 0.3}, 100),
        (CLEAR_WORDS, CLEAR_MEANING, {"has_name": True}, 100),
        ({100: 1.5}, CLEAR_MEANING, {"coverage": 1}, 100),
        ({100: 1.5}, CLEAR_MEANING, {"coverage": 0.2}, 200),
    ],
)
def test_the_half_that_has_found_something_leads(keywords, vectors, evidence, first):
    assert order(keywords, vectors, **evidence)[0] == first


def test_a_word_shared_by_luck_reorders_nothing_unless_vectors_are_not_trusted():
    close_race = ranking(200, 0.8, 0.79, rest=0.5, step=0.005)
    lucky = {201: 9} | ranking(100, rest=8, step=0.2)
    assert order(lucky, close_race, coverage=0.25)[:2] == [200, 201]
    assert order(lucky, close_race, coverage=0.25, understood=0)[:3] == [201, 100, 101]


def test_a_model_s_range_of_cosines_does_not_matter():
    narrow = {point: 0.7 + score / 10 for point, score in CLEAR_MEANING.items()}
    evidence = Evidence(1, 1, False)
    assert fuse(CLEAR_WORDS, narrow, evidence) == pytest.approx(
        fuse(CLEAR_WORDS, CLEAR_MEANING, evidence), abs=0.01
    )


def test_one_half_alone_keeps_its_order():
    long = {point: 1 - point / 100 for point in range(100)}
    assert order(long, {}) == order({}, long) == list(range(100))
    assert (order({}, {1: -0.2}), order({}, {})) == ([1], [])
