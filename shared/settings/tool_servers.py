"""Settings for the servers that provide tools: what all kinds share, and those of an OpenAPI server."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from shared.settings.base import KIB, MIB, HttpUrl, SettingsGroup
from shared.settings.credentials import Credential

# A server's name prefixes its tools' names, which providers limit to 64 characters of this kind.
ServerName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*$", max_length=32)]


class ToolServerSettings(SettingsGroup):
    headers: dict[str, Credential] = Field(default_factory=dict)
    """HTTP headers sent with every request to the server."""
    credentials: Literal["shared", "turn", "signed"] = "shared"
    """Bearer token that names the user: with `turn` the one sent with the turn, with `signed` a new JWT."""
    secret: Credential | None = None
    """Secret of at least 32 bytes that signs the JWTs (HS256) for `credentials = "signed"`."""
    token_seconds: PositiveInt = 120
    """How long a signed JWT is valid. Each request gets a new one."""

    @property
    def is_per_user(self) -> bool:
        return self.credentials != "shared"

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.is_per_user and "authorization" in map(str.lower, self.headers):
            raise ValueError(f'credentials = "{self.credentials}" goes without an Authorization header')
        if (self.credentials == "signed") != (self.secret is not None):
            raise ValueError('credentials = "signed" and `secret` go together')
        return self


class OpenApiSettings(ToolServerSettings):
    spec: str = Field(min_length=1, repr=False)
    """URL or file of the OpenAPI 3.0 or 3.1 document, as JSON or YAML."""
    base_url: HttpUrl = Field(repr=False)
    """URL to which each operation's path is appended. The document's own `servers` are never used."""
    operations: list[str] | None = None
    """Ids of the operations that become tools. `*` is a wildcard. Defaults to all of them."""
    refresh_seconds: PositiveFloat = 60
    """How often a worker reads the document again."""
    max_spec_bytes: PositiveInt = 32 * MIB
    """Maximum size of the document."""
    max_schema_bytes: PositiveInt = 16 * KIB
    """Maximum size of the schemas that one tool refers to. Deeper ones are shown as taking any value."""
    max_reply_bytes: PositiveInt = MIB
    """Maximum size of a reply that is read. The rest is left out."""

    @model_validator(mode="after")
    def _check_base_url(self) -> Self:
        if "?" in self.base_url or "#" in self.base_url:
            raise ValueError("`base_url` can have no query and no fragment")
        return self
