"""Builds an ONNX graph for a BERT or XLM-RoBERTa model that is published only as safetensors."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from indexer.models.graph import Graph, Weights
from indexer.models.tokenizer import Tokens


class Bert:
    def __init__(self, file: Path, config: dict[str, Any]) -> None:
        self._weights = weights = Weights(file, config)
        first_position = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
        self._positions = weights["embeddings.position_embeddings.weight"][first_position:]
        self._types = weights["embeddings.token_type_embeddings.weight"]

    def graph(self, *, quantised: bool) -> bytes:
        """Builds an ONNX model that gives each token's vector or, with a classifier, the text's score."""
        weights, graph = self._weights, Graph(self._weights, quantised=quantised)
        state = graph.normalize("embeddings", "embeddings.LayerNorm")
        for number in range(weights.config["num_hidden_layers"]):
            name = f"encoder.layer.{number}"
            parts = [
                graph.linear(state, f"{name}.attention.self.{part}") for part in ("query", "key", "value")
            ]
            state = graph.finish_layer(state, graph.attend(*parts), name)
        for dense, head in (("pooler.dense", "classifier"), ("classifier.dense", "classifier.out_proj")):
            if f"{head}.weight" in weights:
                state = graph.linear(graph.node("Tanh", graph.pool(state, dense)), head)
                break
        return graph.serialize({"embeddings": TensorProto.FLOAT}, state)

    def inputs(self, text: Tokens) -> dict[str, NDArray[Any]]:
        embeddings = (
            self._weights.words(text.ids) + self._positions[: len(text.ids)] + self._types[text.type_ids]
        )
        return {"embeddings": embeddings[np.newaxis]}
