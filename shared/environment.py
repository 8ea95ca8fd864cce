"""Reads the environment and `.env`. It is apart from the settings, which take a command long to import."""

import os

from dotenv import dotenv_values


def environment() -> dict[str, str]:
    """Return the variables of `.env` and of the environment, which wins. An empty one counts as unset."""
    sources = dotenv_values(".env", encoding="utf-8-sig"), os.environ
    return {name: value for source in sources for name, value in source.items() if value}
