"""Every setting, from the environment, `.env` or `anabranch.toml`, in that order of precedence."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import ValidationError

from shared.errors import StartupError
from shared.settings.agent import AgentSettings
from shared.settings.limits import Limits
from shared.settings.notes import NoteSettings
from shared.settings.service import ServiceSettings

__all__ = ["Settings", "load_settings", "variable_for"]

_PREFIX = "ANABRANCH_"
# Variables that keep the names their vendors gave them.
_UNPREFIXED = {"openai_base_url", "openai_api_key", "tavily_api_key"}


class Settings(ServiceSettings, Limits, AgentSettings, NoteSettings):
    """A field's name is its key in the file; `variable_for` gives its name in the environment."""


def variable_for(field: str) -> str:
    return field.upper() if field in _UNPREFIXED else _PREFIX + field.upper()


def load_settings() -> Settings:
    dotenv = dotenv_values(".env", encoding="utf-8-sig")
    environment = {name: value for source in (dotenv, os.environ) for name, value in source.items() if value}
    fields = {variable_for(field): field for field in Settings.model_fields}
    _refuse_misspelt(environment.keys() - fields.keys(), fields)
    values = _read_file(environment.get("ANABRANCH_CONFIG"))
    values |= {field: environment[variable] for variable, field in fields.items() if variable in environment}
    try:
        return Settings.model_validate(values, context={"environment": environment})
    except ValidationError as error:
        raise StartupError("\n".join(map(_describe, error.errors()))) from None


def _refuse_misspelt(unknown: set[str], fields: dict[str, str]) -> None:
    # Only near misses: Kubernetes sets variables such as ANABRANCH_GATEWAY_PORT after the names of services.
    known = {variable.removeprefix(_PREFIX): variable for variable in fields}
    for variable in sorted(name for name in unknown if name.startswith(_PREFIX)):
        for match in difflib.get_close_matches(variable.removeprefix(_PREFIX), known, n=1, cutoff=0.87):
            raise StartupError(f"{variable} is not a setting. Did you mean {known[match]}?")


def _read_file(named: str | None) -> dict[str, Any]:
    path = Path(named or "anabranch.toml")
    if not named and not path.exists():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise StartupError(f"Cannot read the settings in {path} (ANABRANCH_CONFIG): {error}") from None


def _describe(problem: Any) -> str:
    """Name the setting but never its value, which may be a secret."""
    path = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"`{path}` in the settings file is not a setting."
    reason = str(problem["msg"]).removeprefix("Value error, ")
    if path in Settings.model_fields:
        return f"{variable_for(path)} (`{path}` in the settings file): {reason}"
    return f"`{path}` in the settings file: {reason}" if path else reason
