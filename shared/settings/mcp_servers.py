"""Settings for one MCP server."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from shared.settings.base import MIB, url_of
from shared.settings.credentials import Credential
from shared.settings.tool_servers import ToolServerSettings


class McpServerSettings(ToolServerSettings):
    url: Annotated[str, url_of("http", "https")] | None = Field(None, repr=False)
    """URL of the MCP server's streamable HTTP endpoint. Set either this or `command`."""
    command: str | None = None
    """Program that each worker starts as the MCP server and talks to over stdio."""
    args: list[str] = Field(default_factory=list, repr=False)
    """Command-line arguments for `command`."""
    env: dict[str, Credential] = Field(default_factory=dict)
    """Environment variables for `command`, besides basics such as HOME and PATH. No keys are inherited."""
    cwd: Path | None = None
    """Working directory for `command`."""
    max_message_bytes: PositiveInt = 2 * MIB
    """Maximum size of a message from the server. Longer tool results are truncated; other replies fail."""

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("needs either `url` or `command`")
        if (self.url and (self.args or self.env or self.cwd)) or (self.command and self.headers):
            raise ValueError("`headers` go with `url`; `args`, `env` and `cwd` go with `command`")
        if self.is_per_user and self.command:
            raise ValueError(f'credentials = "{self.credentials}" goes with `url`')
        return self
