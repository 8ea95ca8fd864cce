"""Loads a local model, and runs it on one text at a time."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnxruntime

from indexer.models.bert import Bert
from indexer.models.deberta import Deberta
from indexer.models.files import find_model, is_plain_deberta, read_config
from indexer.models.graph import Floats
from indexer.models.tokenizer import TokenizerProcess, Tokens
from shared.errors import Invalid
from shared.process import Caps, Child, ChildError
from shared.settings import Settings

Loaded = TypeVar("Loaded")

_DOWNLOAD_SECONDS = 3600


class ModelError(Exception):
    """A model cannot be loaded. The message says what to check."""


class OnnxModel:
    """An ONNX model that runs one text per call on one thread, so results never depend on batch padding."""

    def __init__(self, folder: Path, weights: Path, *, quantised: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self._built: Bert | Deberta | None = None
        if weights.suffix != ".onnx":
            config = read_config(folder / "config.json")
            self._built = (Deberta if is_plain_deberta(config) else Bert)(weights, config)
        graph = self._built.graph(quantised=quantised) if self._built else weights
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]

    def run(self, text: Tokens, output: str) -> Floats:
        tokens = {
            "input_ids": text.ids,
            "attention_mask": [1] * len(text.ids),
            "token_type_ids": text.type_ids,
        }
        if self._built:
            given = self._built.inputs(text)
        else:
            given = {name: np.array([tokens[name]], dtype=np.int64) for name in self._inputs}
        result: Floats = self._session.run([output], given)[0][0]
        return result


async def load_model(
    name: str, setting: str, make: Callable[[Path, Path, TokenizerProcess], Awaitable[Loaded]]
) -> tuple[Loaded, TokenizerProcess]:
    """Downloads a model if needed, and returns `make`'s result and a tokenizer for the caller to close."""
    try:
        async with Child(Caps(seconds=_DOWNLOAD_SECONDS)) as downloader:
            folder, weights = await downloader.call(find_model, name)
    except (ChildError, Invalid) as error:
        raise ModelError(
            f"The model could not be fetched ({error}). Check {setting}, "
            "and that the indexer reaches Hugging Face."
        ) from error
    async with AsyncExitStack() as on_failure:
        tokenizer = TokenizerProcess(folder)
        on_failure.push_async_callback(tokenizer.close)
        try:
            model = await make(folder, weights, tokenizer)
        except Exception as error:
            # The runtime's errors share no base class.
            raise ModelError(f"The model does not run ({type(error).__name__}). Check {setting}.") from error
        on_failure.pop_all()
    return model, tokenizer


def model_threads(settings: Settings) -> int:
    return settings.embedding_threads or min(os.cpu_count() or 1, 8)
