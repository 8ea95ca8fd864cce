"""One of the operator's MCP servers."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from shared.settings.base import MIB, SettingsGroup, url_of
from shared.settings.credentials import Credential

# It leads the names of the server's tools, which providers hold to 64 such characters.
ServerName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*$", max_length=32)]


class McpServerSettings(SettingsGroup):
    url: Annotated[str, url_of("http", "https")] | None = Field(None, repr=False)
    """A streamable HTTP endpoint."""
    headers: dict[str, Credential] = Field(default_factory=dict)
    """Sent with every request to it."""
    credentials: Literal["shared", "turn"] = "shared"
    """With `turn`, each turn connects by itself, with the bearer token that it was given for this server."""
    command: str | None = None
    """A program that each worker starts, and speaks to over stdio."""
    args: list[str] = Field(default_factory=list, repr=False)
    """Its arguments."""
    env: dict[str, Credential] = Field(default_factory=dict)
    """Its environment, beyond HOME, PATH and the like. It inherits none of the worker's keys."""
    cwd: Path | None = None
    """The folder that it runs in."""
    max_message_bytes: PositiveInt = 2 * MIB
    """What is read of one message from it. A longer result is cut, and any other longer reply is an error."""

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("needs either `url` or `command`")
        if (self.url and (self.args or self.env or self.cwd)) or (self.command and self.headers):
            raise ValueError("`headers` go with `url`; `args`, `env` and `cwd` go with `command`")
        if self.credentials == "turn" and (self.command or "authorization" in map(str.lower, self.headers)):
            raise ValueError('credentials = "turn" goes with `url`, and without an Authorization header')
        return self
