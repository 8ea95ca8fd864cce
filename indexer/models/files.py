"""Finds a local model's files, and downloads them the first time."""

import json
import os
from pathlib import Path
from typing import Any

from shared.errors import Invalid
from shared.http import proxy_for

_SAFETENSORS = "model.safetensors"
_ONNX = ("onnx/model.onnx", "model.onnx")
_SMALL_FILES = [
    "config.json",
    "modules.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
]
# What a DeBERTa-v3 cross-encoder's config may say.
_DEBERTA_V3: dict[str, list[object]] = {
    "architectures": [["DebertaV2ForSequenceClassification"]],
    "relative_attention": [True],
    "share_att_key": [True],
    "position_biased_input": [False],
    "position_buckets": [256],
    "max_relative_positions": [-1],
    "norm_rel_ebd": ["layer_norm"],
    "pos_att_type": [["p2c", "c2p"], ["c2p", "p2c"], "p2c|c2p"],
    "type_vocab_size": [0],
    "conv_kernel_size": [None, 0],
    "pooler_hidden_act": ["gelu"],
}


def find_model(name: str) -> tuple[Path, Path]:
    """Returns the model's folder and weights. A download cannot be cancelled, so call this in a child."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
    if weights := _weights_in(folder):
        return folder, weights
    raise Invalid(
        "no_model",
        "it needs tokenizer.json, and model.onnx, onnx/model.onnx, or safetensors of a supported kind",
    )


def read_config(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}


def is_plain_deberta(config: dict[str, Any]) -> bool:
    return all(config.get(name) in values for name, values in _DEBERTA_V3.items())


def _from_hub(name: str) -> Path:
    proxy = proxy_for(os.environ.get("HF_ENDPOINT", "https://huggingface.co"))
    if proxy and proxy.startswith("socks"):
        # The hub's faster downloader knows no SOCKS. The hub reads these variables when it is imported.
        os.environ.update(HF_HUB_DISABLE_XET="1", all_proxy=proxy)
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, "tokenizer.json")
    if isinstance(cached, str) and _is_whole(folder := Path(cached).parent):
        return folder
    folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES))
    if _can_be_built(folder):
        snapshot_download(name, allow_patterns=_SAFETENSORS, revision=folder.name)
    if not _weights_in(folder):
        snapshot_download(name, allow_patterns=[*_ONNX, *(f"{x}_data" for x in _ONNX)], revision=folder.name)
    return folder


def _is_whole(folder: Path) -> bool:
    """Returns whether the cached model has its weights and no interrupted downloads."""
    return bool(_weights_in(folder)) and not any(folder.parent.parent.glob("blobs/*.incomplete"))


def _can_be_built(folder: Path) -> bool:
    """Returns whether the model is nothing but the layers that `bert.py` or `deberta.py` builds."""
    config = read_config(folder / "config.json")
    is_bert = config.get("model_type") in ("bert", "xlm-roberta")
    is_bert &= config.get("position_embedding_type", "absolute") == "absolute"
    return (
        (is_bert or is_plain_deberta(config))
        and config.get("hidden_act") == "gelu"
        and "auto_map" not in config
        and not any(module["type"].endswith("Dense") for module in read_config(folder / "modules.json"))
    )


def _weights_in(folder: Path) -> Path | None:
    names = [*_ONNX, _SAFETENSORS] if _can_be_built(folder) else _ONNX
    found = (folder / name for name in names if (folder / name).is_file())
    return next(found, None) if (folder / "tokenizer.json").is_file() else None
