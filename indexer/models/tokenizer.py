"""Cuts texts into tokens, in a child process, since loading a large vocabulary holds the GIL for a second."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer

from indexer.models.files import read_config
from shared.process import Caps, Child

_MAX_WINDOW = 512
# Any call may be the first, which loads the vocabulary.
_CALL_SECONDS = 120
# A model knows a script if its vocabulary has this many of the script's words, or this many of its letters.
_KNOWN_WORDS, _KNOWN_LETTERS = 100, 1000


@dataclass(frozen=True, slots=True)
class Tokens:
    """The token ids of a text, or of a part of it that fits the model's input window."""

    ids: list[int]
    type_ids: list[int]


class TokenizerProcess:
    """Runs a model's tokenizer in a child process. Its methods raise `ChildError` on failure."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._child = Child(Caps(seconds=_CALL_SECONDS))

    async def tokenize(self, text: str) -> list[Tokens]:
        return await self._child.call(tokenize, self._folder, text)

    async def tokenize_pairs(self, query: str, texts: list[str]) -> list[Tokens]:
        return await self._child.call(tokenize_pairs, self._folder, query, texts)

    async def known_scripts(self) -> set[str]:
        return await self._child.call(_known_scripts, self._folder)

    async def close(self) -> None:
        await self._child.close()


def tokenize(folder: Path, text: str) -> list[Tokens]:
    """Tokenizes the whole text, split into parts that each fit the model's input window."""
    first = _tokenizer(folder).encode(text)
    return [Tokens(part.ids, part.type_ids) for part in (first, *first.overflowing)]


def tokenize_pairs(folder: Path, query: str, texts: list[str]) -> list[Tokens]:
    """Tokenizes each (query, text) pair for a cross-encoder, truncated to the model's input window."""
    pairs = (_tokenizer(folder).encode(query, text) for text in texts)
    return [Tokens(pair.ids, pair.type_ids) for pair in pairs]


def script_of(letter: str) -> str:
    return re.split("[ -]", unicodedata.name(letter, ""))[0]


@cache
def _tokenizer(folder: Path) -> Tokenizer:
    window = read_config(folder / "sentence_bert_config.json").get("max_seq_length")
    window = window or read_config(folder / "tokenizer_config.json").get("model_max_length", _MAX_WINDOW)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(int(min(window, _MAX_WINDOW)))
    return tokenizer


def _known_scripts(folder: Path) -> set[str]:
    """Returns the writing systems that the model's vocabulary covers, ignoring stray tokens."""
    tokenizer = _tokenizer(folder)
    # Of a large vocabulary a sample will do.
    step = max(1, tokenizer.get_vocab_size() // 30_000)
    tokens = [tokenizer.decode([number]).strip("# ") for number in range(0, tokenizer.get_vocab_size(), step)]
    counts = Counter((script_of(token[-1]), len(token) > 1) for token in tokens if token[-1:].isalpha())
    return {
        script
        for (script, is_word), count in counts.items()
        if count * step >= (_KNOWN_WORDS if is_word else _KNOWN_LETTERS)
    }
