"""The client: who it signs in as, and its groups of methods."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Self
from uuid import UUID

import httpx

from anabranch_client._tokens import TOKEN_SECONDS, Identity
from anabranch_client._wire import Request, gateway_url, json_of

from . import groups, routes
from .connection import AsyncConnection, AsyncPool

_CONNECT_SECONDS = 5


class AsyncAnabranch:
    """A client of one gateway. Make one for your program, and share it.

    Give it either `api_key`, which may also be a JWT that you got elsewhere, or the gateway's `jwt_secret`.
    With the secret, `as_user` gives a client for each of your users. `org_claim` and `groups_claim` must then
    be the gateway's `ANABRANCH_JWT_ORG_CLAIM` and `ANABRANCH_JWT_GROUPS_CLAIM`, and `claims` are added to
    each token, such as `iss` and `aud`.

    `timeout` is the longest silence on a connection, in seconds. It must exceed the gap between a stream's
    keep-alives. During an outage, a request that is safe to repeat is retried for `retry_seconds`, and a
    stream or a wait for `resume_seconds`. `transport` replaces httpx's own, as for a proxy or a private CA.
    """

    turns: groups.AsyncTurns
    """Sends messages, and follows the turns that answer them."""
    chats: routes.AsyncChats
    """Chats and their messages."""
    messages: routes.AsyncMessages
    """Edits, versions and branches."""
    attachments: routes.AsyncAttachments
    """Files that go with a message."""
    notes: groups.AsyncNotes
    """The documents that agents read."""
    memories: routes.AsyncMemories
    """The facts that agents remember about the user."""
    schedules: routes.AsyncSchedules
    """Messages that are sent at set times."""
    shares: routes.AsyncShares
    """Links to chats."""
    feedback: routes.AsyncFeedback
    """Ratings of answers."""
    events: groups.AsyncEvents
    """The caller's feed."""
    jobs: groups.AsyncJobs
    """Exports, imports and replays."""
    agents: routes.AsyncAgents
    """Agents and their versions."""
    models: routes.AsyncModels
    """Models, and an organisation's own."""
    orgs: routes.AsyncOrgs
    """Organisations, with their settings and limits."""
    users: routes.AsyncUsers
    """Users and their limits, and `me`."""
    keys: routes.AsyncKeys
    """API keys."""
    usage: routes.AsyncUsage
    """Tokens and cost."""
    audit: routes.AsyncAudit
    """The audit log."""
    webhooks: routes.AsyncWebhooks
    """The deliveries of webhooks."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        jwt_secret: str | None = None,
        org_claim: str = "org",
        groups_claim: str = "groups",
        claims: Mapping[str, Any] | None = None,
        timeout: float = 45,
        retry_seconds: float = 10,
        resume_seconds: float = 120,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        if bool(api_key) == bool(jwt_secret):
            raise ValueError("Give either `api_key` or `jwt_secret`.")
        if api_key and not (api_key.isascii() and api_key.isprintable() and api_key == api_key.strip()):
            # httpx's error would repeat the key.
            raise ValueError("`api_key` has a character that no key has. Copy it again.")
        http = httpx.AsyncClient(
            base_url=gateway_url(url),
            timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            # Each stream holds a connection. With a cap, some users' streams would block others' approvals.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # The users share this client, so a cookie that a proxy sets for one must not go out for another.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            transport=transport,
        )
        self._groups_claim = groups_claim
        self._root = Identity(api_key, jwt_secret, dict(claims or {}))
        self._bind(AsyncConnection(AsyncPool(http, retry_seconds, resume_seconds, org_claim), self._root))

    def as_user(
        self,
        user: str | int | UUID,
        *,
        org: str | int | UUID | None = None,
        admin: bool = False,
        groups: Sequence[str] = (),
        claims: Mapping[str, Any] | None = None,
    ) -> Self:
        """Returns a client that acts as this user. It shares the connections, so make one for each request.

        Ids are signed as strings. `admin` adds `scope=admin`, the gateway's default admin claim. An admin
        without `org` is the operator, where the gateway reads no organisation claim. The gateway ignores
        `groups` unless `ANABRANCH_JWT_GROUPS_CLAIM` is set.
        """
        if not self._root.secret:
            raise ValueError("`as_user` needs a client with `jwt_secret`. An API key is one user already.")
        if user in ("", None) or org == "":
            raise ValueError("`user` and `org` must not be empty.")
        pool, org = self._connection.pool, None if org is None else str(org)
        own = {
            "sub": str(user),
            pool.org_claim: org,
            self._groups_claim: [groups] if isinstance(groups, str) else list(groups),
            "scope": "admin" if admin else None,
        }
        signed = {**self._root.claims, **(claims or {}), **{name: each for name, each in own.items() if each}}
        client = copy.copy(self)
        client._bind(AsyncConnection(pool, replace(self._root, claims=signed, org=org)))  # noqa: SLF001
        return client

    def token(self, *, expires_in: float = TOKEN_SECONDS) -> str:
        """Returns the bearer token, as for a browser: a new JWT after `as_user`, or else the API key."""
        return self._connection.identity.token(expires_in)

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        json: Mapping[str, Any] | None = None,
    ) -> Any:
        """Calls any route of the gateway, and returns its JSON, or None for an empty reply."""
        if not path.startswith("/") or path.startswith("//"):
            raise ValueError("`path` must begin with one slash, as /v1/me does.")
        request = Request(method, path, query=params or {}, body=json, repeatable=method.upper() == "GET")
        response = await self._connection.send(request)
        return json_of(response, response.content) if response.content else None

    async def aclose(self) -> None:
        """Closes the connections, as leaving a `with` block does. After `as_user`, it leaves them open."""
        if self._connection.identity is self._root:
            await self._connection.pool.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _bind(self, connection: AsyncConnection) -> None:
        self._connection = connection
        self.turns = groups.AsyncTurns(connection)
        self.chats = routes.AsyncChats(connection)
        self.messages = routes.AsyncMessages(connection)
        self.attachments = routes.AsyncAttachments(connection)
        self.notes = groups.AsyncNotes(connection)
        self.memories = routes.AsyncMemories(connection)
        self.schedules = routes.AsyncSchedules(connection)
        self.shares = routes.AsyncShares(connection)
        self.feedback = routes.AsyncFeedback(connection)
        self.events = groups.AsyncEvents(connection)
        self.jobs = groups.AsyncJobs(connection)
        self.agents = routes.AsyncAgents(connection)
        self.models = routes.AsyncModels(connection)
        self.orgs = routes.AsyncOrgs(connection)
        self.users = routes.AsyncUsers(connection)
        self.keys = routes.AsyncKeys(connection)
        self.usage = routes.AsyncUsage(connection)
        self.audit = routes.AsyncAudit(connection)
        self.webhooks = routes.AsyncWebhooks(connection)
