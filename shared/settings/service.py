"""Where the stores are, who may call, and how a service lives and stops."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

from shared.settings.base import HttpUrl, Names, SettingsGroup, url_of


def _claim_and_value(rule: str) -> str:
    claim, _, value = (part.strip() for part in rule.partition("="))
    if not (claim and value):
        raise ValueError("must be CLAIM=VALUE, such as roles=admin")
    return f"{claim}={value}"


ClaimRule = Annotated[str, AfterValidator(_claim_and_value)]
ClaimRules = Annotated[Names, AfterValidator(lambda rules: [_claim_and_value(rule) for rule in rules])]


class ServiceSettings(SettingsGroup):
    database_url: Annotated[str, url_of("postgres", "postgresql")] | None = Field(None, repr=False)
    """Postgres, as hosts hand it out. `dev` starts its own where this is unset."""
    database_pool_size: PositiveInt = 10
    """Connections that one process may hold, besides the few that start turns and renew leases."""
    redis_url: Annotated[str, url_of("redis", "rediss", "unix")] | None = Field(None, repr=False)
    """One Redis or Valkey primary. `dev` starts its own where this is unset."""
    events_url: Annotated[str, url_of("redis", "rediss", "unix")] | None = Field(None, repr=False)
    """A Redis Cluster (any of its nodes) or another Redis for turns' events, if not the one above."""
    data_dir: Path | None = None
    """The folder of the embedded vector store, and of everything that `dev` keeps."""
    indexer_url: HttpUrl = "http://127.0.0.1:8002"
    """Where gateways and workers reach the indexer."""
    internal_token: SecretStr | None = None
    """The secret that they show it."""
    credentials_key: Annotated[SecretStr, Field(min_length=32)] | None = None
    """Encrypts a turn's `credentials` until it ends. Gateways and workers need the same one."""

    jwt_secret: SecretStr | None = None
    """Accept JWTs signed with this secret (HS256, HS384 or HS512)."""
    jwks_url: HttpUrl | None = None
    """Accept JWTs signed by a key of this set. Needs the issuer, and the audience or required claims."""
    jwt_issuer: str | None = None
    """The `iss` that a JWT must have. `{org}` in it stands for the JWT's organisation."""
    jwt_audience: str | None = None
    """The `aud` that a JWT must have."""
    jwt_required_claims: ClaimRules = Field(default_factory=list)
    """`CLAIM=VALUE` pairs that a JWT must hold, such as `azp=my-app`. Of one claim's values, any will do."""
    jwt_admin_claim: ClaimRule | None = None
    """The `CLAIM=VALUE` that makes a JWT an admin's. Unset: `scope=admin` with the secret, none with keys."""
    jwt_org_claim: str | None = None
    """The claim that names a JWT's organisation, such as `org_id` or `o.id`. Unset, a JWT has none."""
    jwt_clock_skew_seconds: Annotated[float, Field(ge=0)] = 30
    """How far the clock of a JWT's issuer may be from ours."""
    cors_origins: Names = Field(default_factory=list)
    """Origins whose pages may call the gateway."""
    metrics_token: SecretStr | None = None
    """The bearer token for `/metrics`, which is off without it."""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())
    ] = "info"
    """The least level that is logged."""

    lease_seconds: Annotated[float, Field(ge=1)] = 3.5
    """How long a worker may be silent before its turns are taken over. Jobs and indexers get twice that."""
    drain_seconds: Annotated[float, Field(ge=0)] = 20
    """At shutdown, how long a worker waits for its turns, and a gateway for its streams."""
    replay_seconds: Annotated[int, Field(ge=5)] = 600
    """How long Redis keeps a turn's events. Later readers get the stored answer in one `reset`."""
    keep_alive_seconds: PositiveFloat = 10
    """The longest silence on a stream before a comment is sent."""
    slow_reader_seconds: PositiveFloat = 30
    """How long a client may leave its connection full before it is cut off."""
    search_wait_seconds: PositiveFloat = 30
    """How long a chat search or a usage report waits for those that its user sent before it."""
    bin_days: PositiveFloat = 30
    """How long deleted chats and messages can be restored."""

    @property
    def background_lease_seconds(self) -> float:
        """The lease of work that nobody is watching, where a needless takeover costs more than a late one."""
        return 2 * self.lease_seconds

    @model_validator(mode="after")
    def _check_jwks(self) -> Self:
        # A provider's key set also signs tokens that are meant for its other applications.
        if self.jwks_url and not (self.jwt_issuer and (self.jwt_audience or self.jwt_required_claims)):
            raise ValueError(
                "ANABRANCH_JWKS_URL needs ANABRANCH_JWT_ISSUER and ANABRANCH_JWT_AUDIENCE too. For tokens "
                "without an audience, name your application in ANABRANCH_JWT_REQUIRED_CLAIMS instead."
            )
        return self
