"""Helpers for the local stack's cache folder and its private files."""

import os
import secrets
import sys
import tempfile
from pathlib import Path


def cache_dir() -> Path:
    if chosen := os.environ.get("ANABRANCH_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    if os.geteuid() == 0:
        # Postgres runs under another account then, which could not read programs in root's home.
        return Path("/var/cache/anabranch")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).expanduser() / "anabranch"


def make_private(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def write_private(file: Path, text: str) -> None:
    """Atomically writes a file that only its owner can read."""
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
        stream.write(text)
        stream.flush()
        os.fsync(descriptor)
    Path(draft).replace(file)


def kept_secret(file: Path) -> str:
    """Return the secret in this file, and generate it on first use."""
    if not file.exists():
        write_private(file, secrets.token_hex(24))
    return file.read_text(encoding="utf-8")
