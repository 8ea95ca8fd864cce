import pytest

from indexer.search.fusion import Evidence, fuse
from indexer.words import count_words


def ranking(first, *best, rest, step):
    """Thirty scores: the best ones, and then an even slope."""
    return dict(enumerate([*best, *(rest - step * place for place in range(30 - len(best)))], first))


CLEAR_WORDS, VAGUE_WORDS = ranking(100, 40, rest=8, step=0.1), ranking(100, 7, rest=6, step=0.15)
CLEAR_MEANING, VAGUE_MEANING = ranking(200, 0.8, rest=0.5, step=0.005), ranking(200, rest=0.5, step=0.005)


def order(keywords, vectors, words=10, understood=1, has_name=False):
    scores = fuse(keywords, vectors, Evidence(words, understood, 0.4, has_name))
    assert all(score > 0 for score in scores.values())
    return sorted(scores, key=scores.get, reverse=True)


@pytest.mark.parametrize(
    ("keywords", "vectors", "evidence", "first"),
    [
        (VAGUE_WORDS, CLEAR_MEANING, {}, 200),
        (VAGUE_WORDS, VAGUE_MEANING, {}, 200),
        (CLEAR_WORDS, VAGUE_MEANING, {}, 100),
        (VAGUE_WORDS, VAGUE_MEANING, {"words": 2}, 100),
        (VAGUE_WORDS, CLEAR_MEANING, {"words": 2}, 200),
        (VAGUE_WORDS, CLEAR_MEANING, {"understood": 0.3}, 100),
        (CLEAR_WORDS, CLEAR_MEANING, {"has_name": True}, 100),
        # A word that one of only two chunks holds has a BM25 of about 1.
        ({100: 1}, {200: 0.7, 100: 0.6}, {"words": 1}, 100),
    ],
)
def test_the_half_that_has_found_something_leads(keywords, vectors, evidence, first):
    assert order(keywords, vectors, **evidence)[0] == first


def test_vectors_order_the_chunks_that_match_a_word_alike():
    assert order({1: 5, 2: 5, 205: 5}, VAGUE_MEANING, words=1)[:4] == [205, 1, 2, 200]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("?", 1),
        ("OPS-4117", 1),
        ("Who's on call - today?", 4),
        ("配置bge模型？", 5),
        ("सरकारी योजना", 2),
        ("ร้านอาหาร", 3),
    ],
)
def test_words_are_counted_in_any_script(query, words):
    assert count_words(query) == words


def test_a_model_s_range_of_cosines_does_not_matter():
    narrow = {point: 0.7 + score / 10 for point, score in CLEAR_MEANING.items()}
    evidence = Evidence(5, 1, 1, False)
    assert fuse(CLEAR_WORDS, narrow, evidence) == pytest.approx(
        fuse(CLEAR_WORDS, CLEAR_MEANING, evidence), abs=0.01
    )


def test_one_half_alone_keeps_its_order():
    long = {point: 1 - point / 100 for point in range(100)}
    assert order(long, {}) == order({}, long) == list(range(100))
    assert (order({}, {1: -0.2}), order({}, {})) == ([1], [])
