"""Builds a transformer's ONNX graph directly from ONNX Runtime operators.

This avoids depending on PyTorch, which the standard ONNX export needs.
"""

import re
from collections.abc import Mapping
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


class Weights:
    def __init__(self, file: Path, config: dict[str, Any]) -> None:
        self.config = config
        self._file = cast(Any, safe_open(file, framework="numpy"))
        names = self._file.keys()
        self._names = {_usual_name(name): name for name in names}
        # The table of words is most of a multilingual model. It stays on disk, and is read by the row.
        self._words = self._file.get_slice(self._names["embeddings.word_embeddings.weight"])

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        return np.asarray(self._file.get_tensor(self._names[name]), dtype=np.float32)

    def words(self, ids: list[int]) -> Floats:
        # Reading a row holds the GIL, so a token that repeats is read once.
        distinct, places = np.unique(ids, return_inverse=True)
        rows = np.concatenate([self._words[token : token + 1] for token in distinct.tolist()])
        return np.asarray(rows, dtype=np.float32)[places]


def _usual_name(name: str) -> str:
    """Normalises a weight's name: drops the encoder prefix, and renames legacy gamma and beta."""
    return re.sub(r"^(ro|de)?berta?\.", "", name).replace(".gamma", ".weight").replace(".beta", ".bias")


class Graph:
    """An ONNX graph builder. Its methods add nodes and return the name of the output tensor.

    With weights quantised to int8, a graph is about twice as fast and slightly less accurate.
    """

    def __init__(self, weights: Weights, *, quantised: bool) -> None:
        self._weights = weights
        self._quantised = quantised
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def attend(self, *inputs: str, **attributes: Any) -> str:
        heads = self._weights.config["num_attention_heads"]
        return self.node("MultiHeadAttention", *inputs, domain=_RUNTIME, num_heads=heads, **attributes)

    def finish_layer(self, state: str, attended: str, name: str) -> str:
        state = self._add_residual(state, attended, f"{name}.attention.output")
        widened = self.gelu(self.linear(state, f"{name}.intermediate.dense"))
        return self._add_residual(state, widened, f"{name}.output")

    def gelu(self, state: str) -> str:
        return self.node("Gelu", state, domain=_RUNTIME)

    def normalize(self, state: str | Floats, name: str) -> str:
        scale, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return self.node(
            "LayerNormalization", state, scale, bias, epsilon=self._weights.config["layer_norm_eps"]
        )

    def pool(self, state: str, name: str) -> str:
        """Passes the first token, which stands for the text, through a linear layer."""
        return self.linear(self.node("Gather", state, np.array(0), axis=1), name)

    def linear(self, state: str, name: str, *, exact: bool = False) -> str:
        matrix, bias = self._weights[f"{name}.weight"].T, self._weights[f"{name}.bias"]
        if exact or not self._quantised:
            return self.node("Add", self.node("MatMul", state, matrix), bias)
        steps = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / _LARGEST_WEIGHT
        whole = np.round(matrix / steps).astype(np.int8)
        return self.node("DynamicQuantizeMatMul", state, whole, steps, "", bias, domain=_RUNTIME)

    def node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"result_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def serialize(self, inputs: Mapping[str, int], result: str) -> bytes:
        """Returns the serialised ONNX model. `inputs` maps each input's name to its tensor type."""
        given = [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()]
        made = [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "transformer", given, made, self._constants)
        operators = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        return bytes(helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString())

    def _add_residual(self, state: str, change: str, name: str) -> str:
        return self.normalize(
            self.node("Add", state, self.linear(change, f"{name}.dense")), f"{name}.LayerNorm"
        )

    def _constant(self, values: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(values, f"constant_{len(self._constants)}"))
        return self._constants[-1].name
