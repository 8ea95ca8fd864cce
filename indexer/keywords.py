"""BM25 weights for the store, which adds the inverse document frequencies."""

import re
import unicodedata
import zlib
from collections import Counter

from qdrant_edge import Bm25, Bm25Config, TokenizerType

Keywords = dict[int, float]

_K, _B, _USUAL_WORDS = 1.2, 0.75, 100
_WORDS = Bm25(Bm25Config(k=_K, b=_B, avg_len=_USUAL_WORDS, tokenizer=TokenizerType.Multilingual))

_NAME = re.compile(r"[a-z0-9]+(?:[-_.:/]+[a-z0-9]+)*")
_DIGITS = re.compile(r"\d+")
_NOT_PROSE = re.compile(r"[0-9_]")
_HAN = re.compile(r"[\u3400-\u9fff]+")


def searchable(path: str, tags: list[str], chunk: str) -> str:
    """Keywords also find a chunk by its note's name and tags."""
    return f"{path.rpartition('.')[0]} {' '.join(tags)}\n{chunk}"


def passage_keywords(texts: list[str]) -> list[Keywords]:
    return [_passage(text) for text in texts]


def query_keywords(text: str) -> Keywords:
    return dict.fromkeys([*_WORDS.embed_query(_HAN.sub(" ", text)).indices, *_exact_terms(text)], 1.0)


def names_in(text: str) -> set[str]:
    """Ticket numbers, versions and identifiers."""
    return {name for name in _NAME.findall(_folded(text)) if len(name) > 3 and _NOT_PROSE.search(name)}


def _passage(text: str) -> Keywords:
    words = _WORDS.embed_document(_HAN.sub(" ", text))
    length = len(words.indices) + sum(map(len, _HAN.findall(text))) / 2
    damping = _K * (1 - _B + _B * length / _USUAL_WORDS)
    exact = {term: count * (_K + 1) / (count + damping) for term, count in _exact_terms(text).items()}
    return exact | dict(zip(words.indices, words.values, strict=True))


def _exact_terms(text: str) -> Counter[int]:
    """What the word tokenizer loses.

    It drops numbers and takes names such as `OPS-4117` or `max_retry` apart. It may cut a Chinese word
    differently in a query than in a sentence, so Chinese goes by characters and pairs of them instead.
    """
    text = _folded(text)
    terms = _DIGITS.findall(text)
    terms += [name for name in _NAME.findall(text) if not name.isalnum()]
    for run in _HAN.findall(text):
        terms += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
    return Counter(zlib.crc32(term.encode()) for term in terms)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
