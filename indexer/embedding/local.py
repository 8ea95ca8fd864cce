"""Embeds with a model on this machine's CPU."""

import asyncio
import os
import re
import sys
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from indexer.embedding.embedder import EmbedderError, QueryVector, TextRefused, Vector, unit
from indexer.models.files import read_config
from indexer.models.model import Model, ModelError, load_model, model_threads
from shared.settings import Settings

_QUERY_SECONDS = 5
_IMPORT_NICENESS = 5
# A model knows a script if its vocabulary has this many of the script's words, or this many of its letters.
_KNOWN_WORDS, _KNOWN_LETTERS = 100, 1000


class LocalEmbedder:
    batch = 32
    # While one lane talks to the stores, the other keeps the cores busy.
    lanes = 2

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._model: EmbeddingModel | None = None
        self._imports = ThreadPoolExecutor(model_threads(settings), initializer=_give_way)
        self._queries = ThreadPoolExecutor(model_threads(settings))

    async def load(self) -> None:
        if self._model:
            return
        make = partial(EmbeddingModel, pooling=self._settings.embedding_pooling)
        try:
            self._model = await load_model(self._settings.embedding_model, "ANABRANCH_EMBEDDING_MODEL", make)
        except ModelError as error:
            raise EmbedderError(str(error)) from error

    async def passages(self, texts: list[str], user_id: str | None) -> list[Vector]:
        model, loop = self._loaded(), asyncio.get_running_loop()
        prefix = self._settings.embedding_passage_prefix
        return await asyncio.gather(
            *(loop.run_in_executor(self._imports, model.embed, prefix + text) for text in texts)
        )

    async def query(self, text: str, user_id: str) -> QueryVector:
        model, prefix = self._loaded(), self._settings.embedding_query_prefix

        def embed() -> QueryVector:
            return QueryVector(model.embed(prefix + text), model.understood(text))

        try:
            async with asyncio.timeout(_QUERY_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._queries, embed)
        except TimeoutError:
            raise EmbedderError("The embedding model is too busy.") from None

    async def close(self) -> None:
        for threads in (self._imports, self._queries):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)

    def _loaded(self) -> "EmbeddingModel":
        if self._model is None:
            raise EmbedderError("The embedding model is loading.")
        return self._model


class EmbeddingModel:
    def __init__(self, folder: Path, weights: Path, pooling: str | None = None) -> None:
        self._model = Model(folder, weights)
        outputs = self._model.outputs
        self._output = "sentence_embedding" if "sentence_embedding" in outputs and not pooling else outputs[0]
        says_cls = read_config(folder / "1_Pooling/config.json").get("pooling_mode_cls_token")
        self._pooling = pooling or ("cls" if says_cls else "mean")
        self._scripts = _known_scripts(self._model.tokenizer)
        self.embed("A model that cannot run should fail now.")

    def embed(self, text: str) -> Vector:
        """A text that is longer than the model's window is the mean of its parts, so its end counts too."""
        first = self._model.tokenizer.encode(text)
        parts = [first, *first.overflowing]
        return unit(np.sum([len(part.ids) * self._embed_part(part) for part in parts], axis=0))

    def understood(self, text: str) -> float:
        """Returns the share of the text's letters that are in a script which the model knows."""
        scripts = [_script(letter) for letter in unicodedata.normalize("NFKC", text) if letter.isalpha()]
        return sum(script in self._scripts for script in scripts) / len(scripts) if scripts else 1

    def _embed_part(self, part: Encoding) -> Vector:
        try:
            output = self._model.run(part, self._output)
        except Exception as error:
            # The runtime's errors share no base class.
            raise TextRefused(f"The embedding model failed ({type(error).__name__}).") from error
        if output.ndim == 1:
            return unit(output)
        return unit(output[0] if self._pooling == "cls" else output.mean(axis=0))


def _known_scripts(tokenizer: Tokenizer) -> set[str]:
    """An English model's vocabulary has a few hundred stray Chinese or Cyrillic letters, and no more."""
    # Of a large vocabulary a sample will do.
    step = max(1, tokenizer.get_vocab_size() // 30_000)
    tokens = [tokenizer.decode([number]).strip("# ") for number in range(0, tokenizer.get_vocab_size(), step)]
    counts = Counter((_script(token[-1]), len(token) > 1) for token in tokens if token[-1:].isalpha())
    return {
        script
        for (script, is_word), count in counts.items()
        if count * step >= (_KNOWN_WORDS if is_word else _KNOWN_LETTERS)
    }


def _script(letter: str) -> str:
    return re.split("[ -]", unicodedata.name(letter, ""))[0]


def _give_way() -> None:
    # Only on Linux is niceness a thread's own.
    if sys.platform == "linux":
        os.nice(_IMPORT_NICENESS)
