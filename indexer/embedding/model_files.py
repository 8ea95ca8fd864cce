"""Finds a local model's files, and downloads them the first time."""

import os
from pathlib import Path

from shared.errors import Invalid
from shared.http import proxy_for

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    *_WEIGHTS,
    *(f"{name}_data" for name in _WEIGHTS),
]


def find_model(name: str) -> tuple[Path, Path]:
    """The model's folder and its weights. A download cannot be cancelled, so call this in a child process."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
    if weights := _weights_in(folder):
        return folder, weights
    raise Invalid("no_model", "it needs tokenizer.json, and model.onnx or onnx/model.onnx")


def _from_hub(name: str) -> Path:
    proxy = proxy_for(os.environ.get("HF_ENDPOINT", "https://huggingface.co"))
    if proxy and proxy.startswith("socks"):
        # The hub's faster downloader knows no SOCKS. The hub reads these variables when it is imported.
        os.environ.update(HF_HUB_DISABLE_XET="1", all_proxy=proxy)
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, "tokenizer.json")
    if isinstance(cached, str) and _is_whole(folder := Path(cached).parent):
        return folder
    return Path(snapshot_download(name, allow_patterns=_FILES))


def _is_whole(folder: Path) -> bool:
    """Whether no download was broken off here."""
    return bool(_weights_in(folder)) and not any(folder.parent.parent.glob("blobs/*.incomplete"))


def _weights_in(folder: Path) -> Path | None:
    found = (folder / name for name in _WEIGHTS if (folder / name).is_file())
    return next(found, None) if (folder / "tokenizer.json").is_file() else None
