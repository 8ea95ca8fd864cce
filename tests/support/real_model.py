"""A small real model that calls tools, IBM's granite-4.0-350m, served by llama-server.

The first use downloads the model and the server into the cache, and converts the model to GGUF.
"""

import json
import re
from pathlib import Path

import gguf
import httpx
import numpy as np
from huggingface_hub import snapshot_download
from ml_dtypes import bfloat16
from safetensors import deserialize

from anabranch.local.conda import conda_prefix
from anabranch.local.folders import cache_dir
from anabranch.local.ports import free_port
from anabranch.local.process import Process

REPOSITORY = "ibm-granite/granite-4.0-350m"
CONTEXT_WINDOW = 8192

# The names in config.json of the values that GGUF's writer has an `add_` method for.
_HYPERPARAMETERS = {
    "context_length": "max_position_embeddings",
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "shared_intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
    "embedding_scale": "embedding_multiplier",
    "attention_scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


class LlamaServer(Process):
    def __init__(self, folder):
        super().__init__("llama-server", folder)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, *options):
        program = conda_prefix("llama.cpp * cpu*") / "bin/llama-server"
        fixed = f"--port {self.port} --jinja --metrics --parallel 1 --ctx-size {CONTEXT_WINDOW} --temp 0"
        self.spawn([program, "--model", model_file(), *fixed.split(), *options])
        self.wait_until(self._is_healthy)

    def metric(self, name):
        return int(re.search(rf"^llamacpp:{name} (\d+)", httpx.get(f"{self.url}/metrics").text, re.M)[1])

    def _is_healthy(self):
        try:
            return httpx.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False


def model_file():
    """Returns the model as a GGUF file with 8-bit weights. llama.cpp's own converter would need PyTorch."""
    target = cache_dir() / "granite-4.0-350m-q8.gguf"
    if not target.exists():
        source, unfinished = Path(snapshot_download(REPOSITORY)), target.with_suffix(".part")
        config = json.loads((source / "config.json").read_text())
        writer = gguf.GGUFWriter(unfinished, "granite")
        for ours, theirs in _HYPERPARAMETERS.items():
            getattr(writer, f"add_{ours}")(config[theirs])
        _add_vocabulary(writer, source)
        _add_weights(writer, source, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        unfinished.rename(target)
    return target


def _add_vocabulary(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    texts, kinds = zip(*(tokens[number] for number in sorted(tokens)), strict=True)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def _add_weights(writer, source, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in deserialize((source / "model.safetensors").read_bytes()):
        weights = np.frombuffer(stored["data"], bfloat16).reshape(stored["shape"]).astype(np.float32)
        for llama_name, part in _in_llama_layout(name, weights, head_size).items():
            kind = gguf.GGMLQuantizationType.Q8_0 if part.ndim == 2 else gguf.GGMLQuantizationType.F32
            gguf_name = names.get_name(llama_name, try_suffixes=[".weight"])
            writer.add_tensor(gguf_name, gguf.quantize(part, kind), raw_dtype=kind)


def _in_llama_layout(name, weights, head_size):
    """Returns a tensor as the one or two that llama.cpp expects, by their names in a Llama checkpoint."""
    if "shared_mlp.input_linear" in name:
        halves = zip(("mlp.gate_proj", "mlp.up_proj"), np.vsplit(weights, 2), strict=True)
        return {name.replace("shared_mlp.input_linear", part): half for part, half in halves}
    if "q_proj" in name or "k_proj" in name:
        # Rotary embedding pairs row i of a head with row i + half here, and with row i + 1 in llama.cpp.
        order = np.arange(len(weights)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1).ravel()
        weights = weights[order]
    return {name.replace("shared_mlp.output_linear", "mlp.down_proj"): weights}
