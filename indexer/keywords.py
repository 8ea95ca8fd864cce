"""Computes BM25 term weights for keyword search. The vector store applies the inverse document frequency.

Latin script is always read as English, since names and borrowed words turn up in any language, and a query of
two words does not show its own. To that are added the stems of the other languages that it seems to be in.
"""

import re
import unicodedata
import zlib
from collections import Counter
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier
from qdrant_edge import (
    Bm25,
    Bm25Config,
    Language,
    SnowballLanguage,
    SnowballParams,
    StopwordsSet,
    TokenizerType,
)

Keywords = dict[int, float]

# When this changes, the stored keywords are made again. The old ones serve meanwhile.
KEYWORDS_VERSION = "2"

_K, _B, _USUAL_WORDS = 1.2, 0.75, 100

_LATIN_WORD = re.compile(r"[A-Za-zÀ-ÖØ-öø-ɏ]+")
_LATIN_LANGUAGES = {
    "da": "Danish",
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "fi": "Finnish",
    "fr": "French",
    "hu": "Hungarian",
    "it": "Italian",
    "nl": "Dutch",
    "no": "Norwegian",
    "pt": "Portuguese",
    "ro": "Romanian",
    "sv": "Swedish",
    "tr": "Turkish",
}
# These are told by their script.
_WORDS_BY_LANGUAGE = {
    "Arabic": re.compile(r"[\u0620-\u065f]+"),
    "Armenian": re.compile(r"[\u0531-\u0587]+"),
    "Greek": re.compile(r"[\u0386\u0388-\u03ce]+"),
    "Russian": re.compile(r"[\u0400-\u04ff]+"),
}
_HAS_OWN_STEMMER = re.compile("|".join(word.pattern for word in _WORDS_BY_LANGUAGE.values()))
# A text is stemmed in each likely language, and loses the stop words of one that is all but sure.
_LIKELY, _SURE = 0.1, 0.9

_NAME = re.compile(r"[a-z0-9]+(?:[-_.:/]+[a-z0-9]+)*")
_DIGITS = re.compile(r"\d+")
_NOT_PROSE = re.compile(r"[0-9_]")
_HAN = re.compile(r"[\u3400-\u9fff]+")
_HANGUL = re.compile(r"[\uac00-\ud7a3]+")
_KATAKANA = re.compile(r"[\u30a1-\u30fa\u30fc]+")
_HALF_OR_FULL_WIDTH = re.compile(r"[\uff00-\uffef]+")


def searchable(path: str, tags: list[str], chunk: str) -> str:
    """Returns the text to index for keyword search: the chunk, prefixed with its note's path and tags."""
    return f"{path.rpartition('.')[0]} {' '.join(tags)}\n{chunk}"


def passage_keywords(texts: list[str]) -> list[Keywords]:
    return [_passage(text) for text in texts]


def query_keywords(text: str) -> Keywords:
    # Keywords that were stored before there were versions hold these scripts' words unstemmed.
    unstemmed = _analyzer("English", frozenset()).embed_query(" ".join(_HAS_OWN_STEMMER.findall(text)))
    return dict.fromkeys([*_terms(text, _LIKELY), *unstemmed.indices], 1.0)


def coverage(query: str, text: str) -> float:
    """Returns the share of the query's terms that the text holds. Guessed stems are left out."""
    terms = _terms(query, _SURE)
    return len(terms & _terms(text, _LIKELY)) / max(1, len(terms))


def names_in(text: str) -> set[str]:
    """Finds ticket numbers, versions and identifiers."""
    return {name for name in _NAME.findall(_folded(text)) if len(name) > 3 and _NOT_PROSE.search(name)}


@cache
def language_identifier() -> LanguageIdentifier:
    """Loads the language detector. The first call takes half a second, so services make it in a thread."""
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages(list(_LATIN_LANGUAGES))
    return identifier


def _terms(text: str, least_chance: float) -> set[int]:
    words = (
        term
        for analyzer, part in _analyzers_for(text, least_chance)
        for term in analyzer.embed_query(part).indices
    )
    return {*words, *_exact_terms(text)}


def _passage(text: str) -> Keywords:
    embeddings = [analyzer.embed_document(part) for analyzer, part in _analyzers_for(text, _LIKELY)]
    length = max(len(words.indices) for words in embeddings) + sum(map(len, _HAN.findall(text))) / 2
    damping = _K * (1 - _B + _B * length / _USUAL_WORDS)
    weights = {term: count * (_K + 1) / (count + damping) for term, count in _exact_terms(text).items()}
    for words in embeddings:
        weights.update(zip(words.indices, words.values, strict=True))
    return weights


def _analyzers_for(text: str, least_chance: float) -> list[tuple[Bm25, str]]:
    """Returns a BM25 analyzer for each likely language of the text, with the part of the text to give it."""
    text = unicodedata.normalize("NFC", _HALF_OR_FULL_WIDTH.sub(lambda run: _folded(run[0]), text))
    text = text.replace("ё", "е").replace("Ё", "Е")
    latin = " ".join(_LATIN_WORD.findall(text))
    chances = {_LATIN_LANGUAGES[code]: chance for code, chance in language_identifier().rank(latin)}
    parts = {name: " ".join(word.findall(text)) for name, word in _WORDS_BY_LANGUAGE.items()}
    parts |= {name: latin for name, chance in chances.items() if chance >= least_chance and name != "English"}
    sure = frozenset(name for name, part in parts.items() if part and chances.get(name, 1) >= _SURE)
    others = [(_analyzer(name, sure | {name}), part) for name, part in parts.items() if part]
    return [(_analyzer("English", sure), _HAN.sub(" ", _HAS_OWN_STEMMER.sub(" ", text))), *others]


@cache
def _analyzer(language: str, stop_words_of: frozenset[str]) -> Bm25:
    names = {"English", *stop_words_of}
    config = Bm25Config(
        k=_K,
        b=_B,
        avg_len=_USUAL_WORDS,
        # The first splits Thai and Japanese, but strips the accents that the other stemmers go by.
        tokenizer=TokenizerType.Multilingual if language == "English" else TokenizerType.Word,
        stemmer=SnowballParams(getattr(SnowballLanguage, language)),
        stopwords=StopwordsSet({getattr(Language, name) for name in names if hasattr(Language, name)}),
    )
    return Bm25(config)


def _exact_terms(text: str) -> Counter[int]:
    """Counts the terms that the word tokenizer loses.

    It drops numbers and takes names such as `OPS-4117` or `max_retry` apart. It may cut a Chinese word
    differently in a query than in a sentence, and leaves a Korean word's particles and a Japanese compound's
    parts joined. So those go by pairs of characters too.
    """
    text = _folded(text)
    terms = _DIGITS.findall(text)
    terms += [name for name in _NAME.findall(text) if not name.isalnum()]
    terms += "".join(_HAN.findall(text))
    # A Korean word begins with its stem, which may be a single syllable.
    terms += [word[0] for word in _HANGUL.findall(text)]
    for script in (_HAN, _HANGUL, _KATAKANA):
        terms += [run[start : start + 2] for run in script.findall(text) for start in range(len(run) - 1)]
    return Counter(zlib.crc32(term.encode()) for term in terms)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
