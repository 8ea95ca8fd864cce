"""An ONNX model on this machine's CPU."""

import asyncio
import json
import os
import sys
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from indexer.child import Child, ChildError
from indexer.embedding.embedder import EmbedderError, QueryVector, TextRefused, Vector, unit
from indexer.embedding.model_files import find_model
from shared.errors import Invalid
from shared.settings import Settings

_DOWNLOAD_SECONDS = 3600
_QUERY_SECONDS = 5
_MAX_WINDOW = 512
_IMPORT_NICENESS = 5
_TOKENS_OF_A_KNOWN_SCRIPT = 1000


class LocalEmbedder:
    batch = 32
    # While one lane talks to the stores, the other keeps the cores busy.
    lanes = 2

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._model: OnnxModel | None = None
        threads = settings.embedding_threads or min(os.cpu_count() or 1, 8)
        self._imports = ThreadPoolExecutor(threads, initializer=_give_way)
        self._queries = ThreadPoolExecutor(threads)

    async def load(self) -> None:
        if self._model:
            return
        name, downloader = self._settings.embedding_model, Child()
        try:
            folder, weights = await downloader.call(find_model, name, seconds=_DOWNLOAD_SECONDS)
        except (ChildError, Invalid) as error:
            raise EmbedderError(
                f"The embedding model could not be fetched ({error}). Check ANABRANCH_EMBEDDING_MODEL, "
                "and that the indexer reaches Hugging Face."
            ) from error
        finally:
            await downloader.close()
        try:
            self._model = await asyncio.to_thread(
                OnnxModel, folder, weights, self._settings.embedding_pooling
            )
        except Exception as error:
            raise EmbedderError(
                f"The embedding model does not run ({type(error).__name__}). Check ANABRANCH_EMBEDDING_MODEL."
            ) from error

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

    def _loaded(self) -> "OnnxModel":
        if self._model is None:
            raise EmbedderError("The embedding model is loading.")
        return self._model


class OnnxModel:
    """Runs one text on one thread. That needs no padding, and a text's vector never depends on its batch."""

    def __init__(self, folder: Path, weights: Path, pooling: str | None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs and not pooling else outputs[0]
        says_cls = _config(folder / "1_Pooling/config.json").get("pooling_mode_cls_token")
        self._pooling = pooling or ("cls" if says_cls else "mean")
        window = _config(folder / "sentence_bert_config.json").get("max_seq_length")
        window = window or _config(folder / "tokenizer_config.json").get("model_max_length", _MAX_WINDOW)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(int(min(window, _MAX_WINDOW)))
        self._scripts = _known_scripts(self._tokenizer)
        self.embed("A model that cannot run should fail now.")

    def embed(self, text: str) -> Vector:
        """A text that is longer than the model's window is the mean of its parts, so its end counts too."""
        first = self._tokenizer.encode(text)
        parts = [first, *first.overflowing]
        return unit(np.sum([len(part.ids) * self._run(part.ids) for part in parts], axis=0))

    def understood(self, text: str) -> float:
        scripts = [_script(letter) for letter in text if letter.isalpha()]
        return sum(script in self._scripts for script in scripts) / len(scripts) if scripts else 1

    def _run(self, ids: list[int]) -> Vector:
        tokens = np.array([ids], dtype=np.int64)
        given = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        try:
            output = self._session.run([self._output], {name: given[name] for name in self._inputs})[0][0]
        except Exception as error:
            # The runtime's errors share no base class.
            raise TextRefused(f"The embedding model failed ({type(error).__name__}).") from error
        if output.ndim == 1:
            return unit(output)
        return unit(output[0] if self._pooling == "cls" else output.mean(axis=0))


def _known_scripts(tokenizer: Tokenizer) -> set[str]:
    """An English model's vocabulary has a few hundred stray Chinese or Cyrillic tokens, and no more."""
    tokens = (tokenizer.decode([number])[-1:] for number in range(tokenizer.get_vocab_size()))
    counts = Counter(_script(last) for last in tokens if last.isalpha())
    return {script for script, count in counts.items() if count >= _TOKENS_OF_A_KNOWN_SCRIPT}


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def _config(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _give_way() -> None:
    # Only on Linux is niceness a thread's own.
    if sys.platform == "linux":
        os.nice(_IMPORT_NICENESS)
