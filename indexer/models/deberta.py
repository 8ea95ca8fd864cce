"""Runs a DeBERTa-v3 cross-encoder from its safetensors file.

It differs from BERT in that its attention uses relative token positions instead of absolute ones.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from indexer.models.graph import Graph, Weights
from indexer.models.tokenizer import Tokens


class Deberta:
    def __init__(self, file: Path, config: dict[str, Any]) -> None:
        self._weights = Weights(file, config)
        self._heads: int = config["num_attention_heads"]
        self._head_size: int = config["hidden_size"] // self._heads
        self._buckets = _buckets(config["max_position_embeddings"], config["position_buckets"])

    def graph(self, *, quantised: bool) -> bytes:
        """Builds an ONNX model that gives the text's score."""
        weights, graph = self._weights, Graph(self._weights, quantised=quantised)
        state = graph.normalize("embeddings", "embeddings.LayerNorm")
        distances = graph.normalize(weights["encoder.rel_embeddings.weight"][np.newaxis], "encoder.LayerNorm")
        for number in range(weights.config["num_hidden_layers"]):
            name = f"encoder.layer.{number}"
            state = graph.finish_layer(
                state, self._attend(graph, state, distances, f"{name}.attention.self"), name
            )
        score = graph.linear(graph.gelu(graph.pool(state, "pooler.dense")), "classifier")
        inputs = {"embeddings": TensorProto.FLOAT, "by_query": TensorProto.INT32, "by_key": TensorProto.INT32}
        return graph.serialize(inputs, score)

    def inputs(self, text: Tokens) -> dict[str, NDArray[Any]]:
        length = len(text.ids)
        buckets, shape = self._buckets[:length, :length], (1, self._heads, length, length)
        return {
            "embeddings": self._weights.words(text.ids)[np.newaxis],
            "by_query": np.broadcast_to(buckets, shape).copy(),
            "by_key": np.broadcast_to(buckets.T, shape).copy(),
        }

    def _attend(self, graph: Graph, state: str, distances: str, name: str) -> str:
        """Adds DeBERTa's attention to the graph: content scores plus relative-position scores."""
        scale = 1 / math.sqrt(3 * self._head_size)
        query, key, value = (graph.linear(state, f"{name}.{part}_proj") for part in ("query", "key", "value"))

        def by_head(vectors: str, order: list[int]) -> str:
            split = graph.node("Reshape", vectors, np.array([1, -1, self._heads, self._head_size]))
            return graph.node("Transpose", split, perm=order)

        def against_distances(tokens: str, other_part: str, buckets: str) -> str:
            # This does not depend on the text, so the runtime computes it once.
            projected = graph.node(
                "Mul",
                graph.linear(distances, f"{name}.{other_part}_proj", exact=True),
                np.array(scale, np.float32),
            )
            scores = graph.node("MatMul", by_head(tokens, [0, 2, 1, 3]), by_head(projected, [0, 2, 3, 1]))
            return graph.node("GatherElements", scores, buckets, axis=3)

        of_keys = graph.node("Transpose", against_distances(key, "query", "by_key"), perm=[0, 1, 3, 2])
        bias = graph.node("Add", against_distances(query, "key", "by_query"), of_keys)
        return graph.attend(query, key, value, "", "", bias, scale=scale)


def _buckets(window: int, count: int) -> NDArray[np.int32]:
    """Returns the relative-position bucket of each (query, key) pair. Distant positions share buckets."""
    places, near = np.arange(window), count // 2
    distance = places[:, np.newaxis] - places
    stretch = np.log(np.maximum(abs(distance), near) / near) / np.log((window - 1) / near)
    bucket = np.where(
        abs(distance) <= near, distance, np.sign(distance) * (near + np.ceil(stretch * (near - 1)))
    )
    return np.asarray(np.clip(bucket + count, 0, 2 * count - 1), dtype=np.int32)
