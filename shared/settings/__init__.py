"""Every setting comes from the environment, `.env` or `anabranch.toml`, and the first of these wins.

Both files are read from the working folder, and `ANABRANCH_CONFIG` names another settings file. An empty
variable counts as unset. Settings are read only at the start: give all three services the same ones. A wrong
value, an unknown key or a variable that is nearly a setting's name stops the start, and the message names it.

In the file, a setting's key is its variable in lower case without `ANABRANCH_`. A list is an array there, and
has commas between its items in a variable. Tables go in the file alone. Their `api_key`, `secret`, `headers`
and `env` take `${NAME}` from the environment.

```toml
model = "fast"
cors_origins = ["https://app.example.com"]
user_tokens_per_day = 1_000_000

[models.fast]
id = "deepseek-chat"
base_url = "https://api.deepseek.com"
api_key = "${DEEPSEEK_API_KEY}"
prices = { prompt = 0.30, completion = 1.20, cached = 0.03 }
```
"""

import difflib
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, ValidationError, model_validator
from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from shared.environment import environment
from shared.errors import StartupError
from shared.settings.agent import OFFLINE, OPENAI_URL, AgentSettings
from shared.settings.limits import Limits
from shared.settings.models import model_meant_by
from shared.settings.notes import NoteSettings
from shared.settings.portability import PortabilitySettings
from shared.settings.schedules import ScheduleSettings
from shared.settings.service import ServiceSettings
from shared.settings.webhooks import EventSettings

__all__ = [
    "Settings",
    "explaining_errors",
    "load_settings",
    "read_settings_file",
    "settings_file",
    "variable_for",
]

_PREFIX = "ANABRANCH_"
# These variables keep the names that their vendors gave them.
_UNPREFIXED = {"openai_base_url", "openai_api_key", "tavily_api_key"}


class Settings(
    ServiceSettings, Limits, AgentSettings, NoteSettings, PortabilitySettings, ScheduleSettings, EventSettings
):
    """All settings. A field's name is its key in the file; `variable_for` returns its variable's name."""

    # A process needs only the validator of `_LoadedSettings`, and building this one too slows its start.
    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="after")
    def _refuse_a_misspelt_default_model(self) -> Self:
        # The default alone may name a model that the file does not define, so a slip would go unnoticed.
        name, url = self.model, self.openai_base_url or OPENAI_URL
        if name and name not in (OFFLINE, *self.models) and (meant := model_meant_by(name, self.models, url)):
            raise ValueError(
                f"ANABRANCH_MODEL (`model` in the settings file): no model is named {name}. Did you mean "
                f'{meant}? For a separate model at {url}, add [models."{name}"] to the settings file.'
            )
        return self


def variable_for(field: str) -> str:
    return field.upper() if field in _UNPREFIXED else _PREFIX + field.upper()


class _LoadedSettings(Settings, BaseSettings):
    """Loads values from the environment and files. Plain `Settings` uses only its arguments."""

    model_config = SettingsConfigDict(
        alias_generator=variable_for,
        validate_by_name=True,
        loc_by_alias=False,
        env_prefix=_PREFIX,
        case_sensitive=True,
        env_ignore_empty=True,
        # A list is written with commas, not as JSON.
        enable_decoding=False,
        env_file=".env",
        env_file_encoding="utf-8-sig",
        dotenv_filtering="only_existing",
    )

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: PydanticBaseSettingsSource
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return sources["env_settings"], sources["dotenv_settings"], InitSettingsSource(cls, _read_file())


def load_settings() -> Settings:
    _refuse_misspelt_variables()
    with explaining_errors():
        return _LoadedSettings()


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turns a failed validation of settings into a `StartupError` that names each wrong setting."""
    try:
        yield
    except ValidationError as error:
        raise StartupError("\n".join(map(_describe, error.errors()))) from None


def _refuse_misspelt_variables() -> None:
    # Only near misses: Kubernetes sets variables such as ANABRANCH_GATEWAY_PORT after the names of services.
    known = {
        variable.removeprefix(_PREFIX): variable for variable in map(variable_for, Settings.model_fields)
    }
    for variable in sorted(
        name for name in environment().keys() - known.values() if name.startswith(_PREFIX)
    ):
        for match in difflib.get_close_matches(variable.removeprefix(_PREFIX), known, n=1, cutoff=0.87):
            raise StartupError(f"{variable} is not a setting. Did you mean {known[match]}?")


def settings_file() -> Path:
    return Path(environment().get("ANABRANCH_CONFIG") or "anabranch.toml")


def _read_file() -> dict[str, Any]:
    path = settings_file()
    return read_settings_file(path) if "ANABRANCH_CONFIG" in environment() or path.exists() else {}


def read_settings_file(path: Path) -> dict[str, Any]:
    # The library's own TOML source refuses a file that was saved with a byte order mark.
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise StartupError(f"Cannot read the settings in {path} (ANABRANCH_CONFIG): {error}") from None


def _describe(problem: Any) -> str:
    """Describes a validation error by the setting's name, never its value, which may be a secret."""
    path = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        # In TOML, a line that is added at the end of the file belongs to the last table.
        is_misplaced = len(problem["loc"]) > 1 and (key := problem["loc"][-1]) in Settings.model_fields
        advice = f" For the top-level `{key}`, move it above the first [table]." if is_misplaced else ""
        return f"`{path}` in the settings file is not a setting.{advice}"
    reason = str(problem["msg"]).removeprefix("Value error, ")
    if path in Settings.model_fields:
        return f"{variable_for(path)} (`{path}` in the settings file): {reason}"
    return f"`{path}` in the settings file: {reason}" if path else reason
