"""Embeds with a model on this machine's CPU."""

import asyncio
import os
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from indexer.embedding.embedder import EmbedderError, QueryVector, RequestBroke, TextRefused, Vector, unit
from indexer.models.files import read_config
from indexer.models.model import ModelError, OnnxModel, load_model, model_threads
from indexer.models.tokenizer import TokenizerProcess, Tokens, script_of
from indexer.words import count_words
from shared.process import ChildError
from shared.settings import Settings

_QUERY_SECONDS = 5
_IMPORT_NICENESS = 10
# Much of a short query's vector says only that the text is short, so the same few chunks are nearest to every
# such query. The mean vector of unrelated words is that part, and subtracting it ("centring") removes it.
_MOST_WORDS_TO_CENTRE = 4
_UNRELATED_WORDS = (
    "桌子 河流 música Arzt деньги vacances エンジン 꽃 قانون "
    "football cucina зима 软件 caballo history aéroport"
)


class LocalEmbedder:
    batch = 32
    # Two concurrent batches: while one waits for the databases, the other keeps the CPU busy.
    lanes = 2

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loaded: tuple[EmbeddingModel, TokenizerProcess] | None = None
        self._scripts: set[str] = set()
        self._centre: Vector = np.zeros(0, np.float32)
        self._cosine_offset = 0.0
        self._imports = ThreadPoolExecutor(model_threads(settings), initializer=_lower_priority)
        self._queries = ThreadPoolExecutor(model_threads(settings))

    async def load(self) -> None:
        name = self._settings.embedding_model
        try:
            self._loaded = self._loaded or await load_model(name, "ANABRANCH_EMBEDDING_MODEL", self._open)
        except ModelError as error:
            raise EmbedderError(str(error)) from error

    async def passages(self, texts: list[str], user_id: str | None) -> list[Vector]:
        prefix = self._settings.embedding_passage_prefix
        return await self._embed([prefix + text for text in texts], self._imports)

    async def query(self, text: str, user_id: str) -> QueryVector:
        try:
            async with asyncio.timeout(_QUERY_SECONDS):
                (vector,) = await self._embed([self._settings.embedding_query_prefix + text], self._queries)
        except TimeoutError:
            raise EmbedderError("The embedding model is too busy.") from None
        if count_words(text) > _MOST_WORDS_TO_CENTRE:
            return QueryVector(vector, self._understood(text))
        return QueryVector(vector - self._centre, self._understood(text), self._cosine_offset)

    async def close(self) -> None:
        for threads in (self._imports, self._queries):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
        if self._loaded:
            _, tokenizer = self._loaded
            await tokenizer.close()

    async def _open(self, folder: Path, weights: Path, tokenizer: TokenizerProcess) -> "EmbeddingModel":
        opening = asyncio.to_thread(EmbeddingModel, folder, weights, self._settings.embedding_pooling)
        model, self._scripts = await asyncio.gather(opening, tokenizer.known_scripts())
        words = [self._settings.embedding_query_prefix + word for word in _UNRELATED_WORDS.split()]
        passage = self._settings.embedding_passage_prefix + "A broken model should fail now."
        *of_words, of_passage = [
            await asyncio.to_thread(model.embed, await tokenizer.tokenize(text)) for text in (*words, passage)
        ]
        self._centre = np.mean(of_words, axis=0)
        # Centring lowers the score of any passage by about as much as that of this one.
        self._cosine_offset = float(self._centre @ of_passage)
        return model

    async def _embed(self, texts: list[str], threads: ThreadPoolExecutor) -> list[Vector]:
        if self._loaded is None:
            raise EmbedderError("The embedding model is loading.")
        model, tokenizer = self._loaded
        try:
            # Texts are tokenized one at a time, so that a query never waits behind a batch.
            tokenized = [await tokenizer.tokenize(text) for text in texts]
        except ChildError as error:
            raise RequestBroke("The embedding model's tokenizer failed.") from error
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(threads, model.embed, each) for each in tokenized))

    def _understood(self, text: str) -> float:
        """Returns the share of the text's letters that are in a script which the model knows."""
        scripts = [script_of(letter) for letter in unicodedata.normalize("NFKC", text) if letter.isalpha()]
        return sum(script in self._scripts for script in scripts) / len(scripts) if scripts else 1


class EmbeddingModel:
    def __init__(self, folder: Path, weights: Path, pooling: str | None = None) -> None:
        self._model = OnnxModel(folder, weights)
        outputs = self._model.outputs
        self._output = "sentence_embedding" if "sentence_embedding" in outputs and not pooling else outputs[0]
        says_cls = read_config(folder / "1_Pooling/config.json").get("pooling_mode_cls_token")
        self._pooling = pooling or ("cls" if says_cls else "mean")

    def embed(self, parts: list[Tokens]) -> Vector:
        """Embeds one text as the length-weighted mean of its parts, each of which fits the model's window."""
        return unit(np.sum([len(part.ids) * self._embed_part(part) for part in parts], axis=0))

    def _embed_part(self, part: Tokens) -> Vector:
        try:
            output = self._model.run(part, self._output)
        except Exception as error:
            # The runtime's errors share no base class.
            raise TextRefused(f"The embedding model failed ({type(error).__name__}).") from error
        if output.ndim == 1:
            return unit(output)
        return unit(output[0] if self._pooling == "cls" else output.mean(axis=0))


def _lower_priority() -> None:
    # Niceness is per thread only on Linux.
    if sys.platform == "linux":
        os.nice(_IMPORT_NICENESS)
