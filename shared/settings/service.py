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
    """Postgres connection URL. If unset, `anabranch dev` starts its own Postgres.

    Paste it as your host prints it. `sslrootcert=system`, or `sslmode=verify-full` with no
    `~/.postgresql/root.crt`, checks the certificate against the system's authorities. `connect_timeout`
    defaults to 3 s. Options for other clients, such as `keepalives`, `channel_binding` and `pgbouncer`, are
    ignored. It may name PgBouncer in transaction mode. After a failover, the services reconnect to the same
    address.
    """
    database_pool_size: PositiveInt = 10
    """Maximum Postgres connections per process, besides a few reserved to start turns and renew leases."""
    redis_url: Annotated[str, url_of("redis", "rediss", "unix")] | None = Field(None, repr=False)
    """URL of a Redis or Valkey primary. If unset, `anabranch dev` starts its own.

    `rediss://` checks the server's certificate and name. `?ssl_ca_certs=FILE` names a private authority, and
    `?ssl_cert_reqs=none` checks nothing. Redis needs no disk.
    """
    events_url: Annotated[str, url_of("redis", "rediss", "unix")] | None = Field(None, repr=False)
    """URL of a separate Redis, or any node of a Redis Cluster, for turns' events. Defaults to `redis_url`.

    Give all gateways and workers the same one. A cluster needs Redis 7 or later, and its URL has no database
    number. The URL is used when a process starts, so choose a name that leads to all nodes. Its password and
    TLS options apply to every node, and each node must be reachable at the address that the cluster
    announces. A node that is announced by IP address may have a certificate for that address or for the URL's
    host. A process holds up to nine connections to each primary.

    You can reshard at any time. When a primary fails, its streams pause until a replica has taken over, and
    go on with a `reset`. If it hangs, the other streams also pause once, for 2 s. Set
    `cluster-require-full-coverage no` so that the other primaries keep serving meanwhile.
    """
    data_dir: Path | None = None
    """Directory for the embedded vector store, and for all data that `anabranch dev` keeps.

    The default is `~/.local/share/anabranch`. The programs that `dev` downloads are not kept there, but in
    `ANABRANCH_CACHE_DIR`: see `anabranch dev --help`.
    """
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
    """URL of a key set for verifying JWTs. Requires `jwt_issuer`, and `jwt_audience` or required claims.

    These values suit the usual identity services. The tests use tokens of these shapes, not the services
    themselves, so compare with one of your own tokens. Each name begins with `ANABRANCH_JWT_`.

    - **Auth0:** `AUDIENCE=https://chat.example`, `ORG_CLAIM=org_id` and
      `ADMIN_CLAIM=permissions=anabranch:admin`. Turn on RBAC, and have permissions added to the access token.
      Do not take the admin from `scope`, which without RBAC holds anything that was asked for.
    - **Keycloak:** `REQUIRED_CLAIMS=azp=CLIENT`, `ORG_CLAIM=organization` and
      `ADMIN_CLAIM=realm_access.roles=admin`. A token that names several organisations gets 401, so have the
      user choose at sign-in. A realm's role makes its holder an admin of any organisation that they sign in
      to.
    - **Entra:** `AUDIENCE=CLIENT_ID`, `ORG_CLAIM=tid`, `ADMIN_CLAIM=roles=Admin` and
      `ISSUER=https://login.microsoftonline.com/{org}/v2.0`. That admits every tenant which can get a token
      for your application. To admit only some, add `REQUIRED_CLAIMS=tid=ONE,tid=TWO`.
    - **Clerk:** `REQUIRED_CLAIMS=azp=https://app.example`, `ORG_CLAIM=o.id` and `ADMIN_CLAIM=o.rol=admin`. A
      token has `o` only while an organisation is active; otherwise the user is in none, and has other chats
      and notes. Without `ORG_CLAIM`, do not use `o.rol=admin`, which would make any organisation's admin the
      operator.
    - **Cognito:** `REQUIRED_CLAIMS=client_id=CLIENT,token_use=access`, `ORG_CLAIM=custom:org` and
      `ADMIN_CLAIM=cognito:groups=admins`. Add the organisation's claim to the access token yourself, from
      data that users cannot edit.
    """
    jwt_issuer: str | None = None
    """Required value of a JWT's `iss` claim. `{org}` in the value stands for the JWT's organisation."""
    jwt_audience: str | None = None
    """Required value of a JWT's `aud` claim."""
    jwt_required_claims: ClaimRules = Field(default_factory=list)
    """`CLAIM=VALUE` pairs that a JWT must have, such as `azp=my-app`. Repeat a claim to allow several values.

    The claim may be a dotted path, and may hold the value or a list that has it. `scope` and `scp` are split
    at spaces. `jwt_admin_claim` is read in the same way.
    """
    jwt_admin_claim: ClaimRule | None = None
    """`CLAIM=VALUE` that grants admin rights. Defaults to `scope=admin` with `jwt_secret`, none with JWKS."""
    jwt_org_claim: str | None = None
    """JWT claim that names the user's organisation, such as `org_id` or `o.id`. If unset, JWTs carry none.

    Once it is set, only an API key can be an operator. A token that lacks the claim is an ordinary user in no
    organisation, whatever roles it holds.
    """
    jwt_groups_claim: str | None = None
    """JWT claim that lists the user's groups, such as `groups`. They add to those that an admin has set."""
    jwt_clock_skew_seconds: Annotated[float, Field(ge=0)] = 30
    """Clock difference tolerated when checking a JWT's expiry and start times.

    A gateway remembers a token that it has checked for up to a minute, and never past its `exp`.
    """
    oidc_client_id: str | None = None
    """The console's public client at the identity service. Setting it offers that sign-in, beside keys.

    The console uses OpenID Connect's code flow with PKCE, and keeps the tokens in the browser's IndexedDB.
    Signing out erases them there, but does not end the session at the identity service. The tests use npm's
    `oidc-provider`, and no hosted service.
    """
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
    """A worker's turns are taken over after this long with no heartbeat. Jobs and indexers get double.

    A thread sends the heartbeat, so a busy worker keeps its turns, unless its event loop stands still for
    five leases. After an outage of Postgres, workers get one lease before any turn is taken over. Raise it
    where whole processes may be paused for seconds, as under a tight CPU quota.
    """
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
    """Chats idle for more days are erased, unless their organisation sets its own. Defaults to never.

    A chat is idle from its `updated_at`, which each turn moves and an import keeps. A chat with a live turn
    is never idle. Workers look for such chats when they start, and on the hour. A chat that cannot be erased
    is logged, counted in `anabranch_erasures_failed_total`, and tried again in the next run.
    """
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
