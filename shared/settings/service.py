"""Settings for Postgres and Redis connections, authentication, leases and shutdown."""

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

from shared.settings.base import HttpUrl, Names, SettingsGroup, split_at_commas, url_of


def _claim_and_value(rule: str) -> str:
    claim, _, value = (part.strip() for part in rule.partition("="))
    if not (claim and value):
        raise ValueError("must be CLAIM=VALUE, such as roles=admin")
    return f"{claim}={value}"


ClaimRule = Annotated[str, AfterValidator(_claim_and_value)]
ClaimRules = Annotated[Names, AfterValidator(lambda rules: [_claim_and_value(rule) for rule in rules])]


class ServiceSettings(SettingsGroup):
    database_url: Annotated[str, url_of("postgres", "postgresql")] | None = Field(None, repr=False)
    """Postgres connection URL. If unset, `anabranch dev` starts its own Postgres."""
    database_pool_size: PositiveInt = 10
    """Maximum Postgres connections per process, besides a few reserved to start turns and renew leases."""
    redis_url: Annotated[str, url_of("redis", "rediss", "unix")] | None = Field(None, repr=False)
    """URL of a Redis or Valkey primary. If unset, `anabranch dev` starts its own."""
    events_url: Annotated[str, url_of("redis", "rediss", "unix")] | None = Field(None, repr=False)
    """URL of a separate Redis, or any node of a Redis Cluster, for turns' events. Defaults to `redis_url`."""
    data_dir: Path | None = None
    """Directory for the embedded vector store, and for all data that `anabranch dev` keeps."""
    indexer_url: HttpUrl = "http://127.0.0.1:8002"
    """URL at which gateways and workers reach the indexer."""
    internal_token: SecretStr | None = None
    """Shared secret with which gateways and workers authenticate to the indexer."""
    credentials_key: Annotated[SecretStr, Field(min_length=32)] | None = None
    """Key that encrypts turns' `credentials` and organisations' model keys. Gateways and workers need it."""
    credentials_previous_key: Annotated[SecretStr, Field(min_length=32)] | None = None
    """A second key that only decrypts, so that `credentials_key` can be replaced without a failed turn."""

    jwt_secret: SecretStr | None = None
    """Shared secret for verifying JWTs (HS256, HS384 or HS512). Setting it enables sign-in with such JWTs."""
    jwt_previous_secret: SecretStr | None = None
    """A second secret that verifies JWTs, so that `jwt_secret` can be replaced without a sign-out."""
    jwks_url: HttpUrl | None = None
    """URL of a key set for verifying JWTs. Requires `jwt_issuer`, and `jwt_audience` or required claims."""
    jwt_issuer: str | None = None
    """Required value of a JWT's `iss` claim. `{org}` in the value stands for the JWT's organisation."""
    jwt_audience: str | None = None
    """Required value of a JWT's `aud` claim."""
    jwt_required_claims: ClaimRules = Field(default_factory=list)
    """`CLAIM=VALUE` pairs that a JWT must have, such as `azp=my-app`. Repeat a claim to allow several."""
    jwt_admin_claim: ClaimRule | None = None
    """`CLAIM=VALUE` that grants admin rights. Defaults to `scope=admin` with `jwt_secret`, none with JWKS."""
    jwt_org_claim: str | None = None
    """JWT claim that names the user's organisation, such as `org_id` or `o.id`. If unset, JWTs carry none."""
    jwt_groups_claim: str | None = None
    """JWT claim that lists the user's groups, such as `groups`. They add to those that an admin has set."""
    jwt_clock_skew_seconds: Annotated[float, Field(ge=0)] = 30
    """Clock difference tolerated when checking a JWT's expiry and start times."""
    oidc_client_id: str | None = None
    """The console's public client at the identity service. Setting it offers that sign-in, beside keys."""
    oidc_issuer: HttpUrl | None = None
    """URL at which the console finds the identity service. Defaults to `jwt_issuer`."""
    oidc_scope: str = "openid offline_access"
    """Scopes that the console asks for, with spaces between them."""
    oidc_origins: Annotated[list[HttpUrl], BeforeValidator(split_at_commas)] = Field(default_factory=list)
    """Other origins that the console may call, if the token endpoint is not on the issuer's."""
    cors_origins: Names = Field(default_factory=list)
    """Origins from which browsers may call the gateway (CORS)."""
    metrics_token: SecretStr | None = None
    """Bearer token required to read `/metrics`. If unset, that endpoint is disabled."""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())
    ] = "info"
    """Minimum severity of the messages that are logged."""

    lease_seconds: Annotated[float, Field(ge=1)] = 3.5
    """A worker's turns are taken over after this long with no heartbeat. Jobs and indexers get double."""
    drain_seconds: Annotated[float, Field(ge=0)] = 20
    """How long a stopping worker waits for its turns to end, and a stopping gateway for its streams."""
    replay_seconds: Annotated[int, Field(ge=5)] = 600
    """How long Redis keeps a turn's events for replay. Later readers get the stored answer in one `reset`."""
    keep_alive_seconds: PositiveFloat = 10
    """A keep-alive comment is sent on an event stream that has been idle for this long."""
    slow_reader_seconds: PositiveFloat = 30
    """A client is disconnected if it reads nothing for this long while data is waiting to be sent to it."""
    search_wait_seconds: PositiveFloat = 30
    """How long a chat search or usage report may wait for the same user's earlier ones to finish."""
    bin_days: PositiveFloat = 30
    """How many days deleted chats and messages can still be restored."""
    retention_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    """Chats idle for more days are erased, unless their organisation sets its own. Defaults to never."""
    retention_batch: Annotated[int, Field(ge=1, le=1000)] = 100
    """Maximum number of chats that retention erases in one transaction."""

    @property
    def background_lease_seconds(self) -> float:
        """Lease duration for jobs and indexing, where a needless takeover costs more than a late one."""
        return 2 * self.lease_seconds

    @model_validator(mode="after")
    def _check_credentials_keys(self) -> Self:
        if self.credentials_previous_key and not self.credentials_key:
            raise ValueError("ANABRANCH_CREDENTIALS_PREVIOUS_KEY needs ANABRANCH_CREDENTIALS_KEY too.")
        return self

    @model_validator(mode="after")
    def _check_oidc(self) -> Self:
        if self.oidc_client_id and not self.jwks_url:
            raise ValueError("ANABRANCH_OIDC_CLIENT_ID needs ANABRANCH_JWKS_URL too, to verify the tokens.")
        issuer = self.oidc_issuer or self.jwt_issuer or ""
        if self.oidc_client_id and ("{org}" in issuer or not issuer.startswith(("https://", "http://"))):
            raise ValueError(
                "ANABRANCH_OIDC_CLIENT_ID needs ANABRANCH_OIDC_ISSUER too, if the issuer is not one URL."
            )
        return self

    @model_validator(mode="after")
    def _check_jwks(self) -> Self:
        # A provider's key set also signs tokens that are meant for its other applications.
        if self.jwks_url and not (self.jwt_issuer and (self.jwt_audience or self.jwt_required_claims)):
            raise ValueError(
                "ANABRANCH_JWKS_URL needs ANABRANCH_JWT_ISSUER and ANABRANCH_JWT_AUDIENCE too. For tokens "
                "without an audience, name your application in ANABRANCH_JWT_REQUIRED_CLAIMS instead."
            )
        return self
