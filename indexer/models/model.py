"""Loads a local model, and runs it on one text at a time."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnxruntime
from tokenizers import Encoding, Tokenizer

from indexer.child import Child, ChildError
from indexer.models.bert import BertWeights, Floats, bert_graph
from indexer.models.files import find_model, read_config
from shared.errors import Invalid
from shared.settings import Settings

Loaded = TypeVar("Loaded")

_DOWNLOAD_SECONDS = 3600
_MAX_WINDOW = 512


class ModelError(Exception):
    """A model cannot be loaded. The message says what to check."""


class Model:
    """Runs one text on one thread. That needs no padding, and a text's result never depends on its batch."""

    def __init__(self, folder: Path, weights: Path, *, rounded: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        is_onnx = weights.suffix == ".onnx"
        self._bert = None if is_onnx else BertWeights(weights, read_config(folder / "config.json"))
        graph = weights if self._bert is None else bert_graph(self._bert, rounded=rounded)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]
        window = read_config(folder / "sentence_bert_config.json").get("max_seq_length")
        window = window or read_config(folder / "tokenizer_config.json").get("model_max_length", _MAX_WINDOW)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(int(min(window, _MAX_WINDOW)))

    def run(self, text: Encoding, output: str) -> Floats:
        tokens = {
            "input_ids": text.ids,
            "attention_mask": text.attention_mask,
            "token_type_ids": text.type_ids,
        }
        given: dict[str, object]
        if self._bert is None:
            given = {name: np.array([tokens[name]], dtype=np.int64) for name in self._inputs}
        else:
            given = {self._inputs[0]: self._bert.graph_input(text.ids, text.type_ids)}
        result: Floats = self._session.run([output], given)[0][0]
        return result


async def load_model(name: str, setting: str, make: Callable[[Path, Path], Loaded]) -> Loaded:
    """Fetches the model that a setting names, and has `make` open its folder and weights on a thread."""
    downloader = Child()
    try:
        folder, weights = await downloader.call(find_model, name, seconds=_DOWNLOAD_SECONDS)
    except (ChildError, Invalid) as error:
        raise ModelError(
            f"The model could not be fetched ({error}). Check {setting}, "
            "and that the indexer reaches Hugging Face."
        ) from error
    finally:
        await downloader.close()
    try:
        return await asyncio.to_thread(make, folder, weights)
    except Exception as error:
        # The runtime's errors share no base class.
        raise ModelError(f"The model does not run ({type(error).__name__}). Check {setting}.") from error


def model_threads(settings: Settings) -> int:
    return settings.embedding_threads or min(os.cpu_count() or 1, 8)
