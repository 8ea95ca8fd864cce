"""Runs a BERT or XLM-RoBERTa model from its safetensors file, which is all that many publishers give.

The usual export to ONNX needs PyTorch, so the graph is put together here, from ONNX Runtime's own
operators.
"""

import re
from pathlib import Path
from typing import Any, cast

import ml_dtypes  # noqa: F401 (Importing it teaches NumPy the type bfloat16.)
import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

Floats = NDArray[np.float32]

# Seven bits, since sums of eight overflow on processors that lack VNNI.
_LARGEST_WEIGHT = 63
_RUNTIME = "com.microsoft"


class BertWeights:
    def __init__(self, file: Path, config: dict[str, Any]) -> None:
        self.config = config
        self._file = cast(Any, safe_open(file, framework="numpy"))
        names = self._file.keys()
        self._names = {_usual_name(name): name for name in names}
        # The table of words is most of a multilingual model. It stays on disk, and is read by the row.
        self._words = self._file.get_slice(self._names["embeddings.word_embeddings.weight"])
        first_position = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
        self._positions = self["embeddings.position_embeddings.weight"][first_position:]
        self._types = self["embeddings.token_type_embeddings.weight"]

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        return np.asarray(self._file.get_tensor(self._names[name]), dtype=np.float32)

    def graph_input(self, ids: list[int], type_ids: list[int]) -> Floats:
        # Reading a row holds the GIL, so a token that repeats is read once.
        distinct, places = np.unique(ids, return_inverse=True)
        rows = np.concatenate([self._words[token : token + 1] for token in distinct.tolist()])
        words = rows.astype(np.float32)[places]
        return (words + self._positions[: len(ids)] + self._types[type_ids])[np.newaxis]


def bert_graph(weights: BertWeights, *, rounded: bool) -> bytes:
    """Builds an ONNX model that gives each token's vector or, with a classifier, the text's score.

    With its matrices rounded to bytes it is about twice as fast, and a little less exact.
    """
    graph = _Graph(weights, rounded)
    state = graph.normalize("embeddings", "embeddings.LayerNorm")
    for number in range(weights.config["num_hidden_layers"]):
        state = graph.layer(state, f"encoder.layer.{number}")
    if "classifier.weight" in weights:
        state = graph.classify(state, "pooler.dense", "classifier")
    elif "classifier.out_proj.weight" in weights:
        state = graph.classify(state, "classifier.dense", "classifier.out_proj")
    return graph.serialize("embeddings", state)


def _usual_name(name: str) -> str:
    """A classifier puts its encoder's names under a prefix, and older files say gamma and beta."""
    return re.sub(r"^(ro)?berta?\.", "", name).replace(".gamma", ".weight").replace(".beta", ".bias")


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, weights: BertWeights, rounded: bool) -> None:
        self._weights = weights
        self._rounded = rounded
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def layer(self, state: str, name: str) -> str:
        parts = [self._linear(state, f"{name}.attention.self.{part}") for part in ("query", "key", "value")]
        heads = self._weights.config["num_attention_heads"]
        attended = self._node("MultiHeadAttention", *parts, domain=_RUNTIME, num_heads=heads)
        state = self._add_back(state, attended, f"{name}.attention.output")
        widened = self._node("Gelu", self._linear(state, f"{name}.intermediate.dense"), domain=_RUNTIME)
        return self._add_back(state, widened, f"{name}.output")

    def normalize(self, state: str, name: str) -> str:
        scale, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        epsilon = self._weights.config["layer_norm_eps"]
        return self._node("LayerNormalization", state, scale, bias, epsilon=epsilon)

    def classify(self, state: str, hidden: str, last: str) -> str:
        first_token = self._node("Gather", state, np.array(0), axis=1)
        return self._linear(self._node("Tanh", self._linear(first_token, hidden)), last)

    def serialize(self, source: str, result: str) -> bytes:
        given, made = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in (source, result))
        graph = helper.make_graph(self._nodes, "bert", given, made, self._constants)
        operators = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        return bytes(helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString())

    def _add_back(self, state: str, change: str, name: str) -> str:
        changed = self._node("Add", state, self._linear(change, f"{name}.dense"))
        return self.normalize(changed, f"{name}.LayerNorm")

    def _linear(self, state: str, name: str) -> str:
        matrix, bias = self._weights[f"{name}.weight"].T, self._weights[f"{name}.bias"]
        if not self._rounded:
            return self._node("Add", self._node("MatMul", state, matrix), bias)
        steps = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / _LARGEST_WEIGHT
        whole = np.round(matrix / steps).astype(np.int8)
        return self._node("DynamicQuantizeMatMul", state, whole, steps, "", bias, domain=_RUNTIME)

    def _node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"result_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, values: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(values, f"constant_{len(self._constants)}"))
        return self._constants[-1].name
