"""The settings that only the commands read."""

import os
import sys
from pathlib import Path

from shared.settings import Settings


def data_dir(settings: Settings) -> Path:
    """Return the folder of `dev`'s data. The default is the same everywhere, so other commands find it."""
    if settings.data_dir:
        return settings.data_dir.expanduser().absolute()
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return Path(os.environ.get("XDG_DATA_HOME") or usual).expanduser() / "anabranch"
