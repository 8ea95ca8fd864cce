"""What the commands need beyond the services' settings."""

import os
import sys
from pathlib import Path

from dotenv import dotenv_values

from shared.settings import Settings


def data_dir(settings: Settings) -> Path:
    """Where `dev` keeps its data. The default is the same from any folder, so other commands find it."""
    if settings.data_dir:
        return settings.data_dir.expanduser().absolute()
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return Path(os.environ.get("XDG_DATA_HOME") or usual).expanduser() / "anabranch"


def client_setting(variable: str) -> str:
    """A variable that only a gateway's clients read, from the environment or `.env`."""
    return (
        os.environ.get(variable) or dotenv_values(".env", encoding="utf-8-sig").get(variable) or ""
    ).strip()
