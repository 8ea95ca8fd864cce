"""Finds the user whose API key or JWT a request carries."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx
import jwt
from cachetools import LRUCache, TLRUCache
from pydantic import SecretStr

from gateway.auth.key_set import KeySet
from gateway.auth.keys import KEY_PREFIX, find_key
from shared.db.engine import Database, fetch
from shared.db.owner_check import set_current_request
from shared.errors import Unauthorized
from shared.owners import MAX_NAME, is_name, is_org, owner_key
from shared.settings import Settings
from shared.users import User as User
from shared.users import check_caller

_SHARED_SECRET = ("HS256", "HS384", "HS512")
_PUBLIC_KEY = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
# OAuth puts several values into these, with spaces between them. In any other claim a space is just a space.
_SCOPE_CLAIMS = ("scope", "scp")
_TOKENS_REMEMBERED = 10_000
# How long a checked JWT is cached. A key that has left the key set stays in use for much longer anyway.
_REMEMBER_SECONDS = 60


class Authenticator:
    def __init__(self, settings: Settings, db: Database, http: httpx.AsyncClient) -> None:
        self._settings = settings
        self._db = db
        self._key_set = KeySet(settings.jwks_url, http) if settings.jwks_url else None
        # By a token's digest, its user and when it expires. A client sends one token many times.
        self._checked: TLRUCache[bytes, tuple[User, float]] = TLRUCache(
            _TOKENS_REMEMBERED, lambda _, found, now: min(found[1], now + _REMEMBER_SECONDS), time.time
        )
        # By a key's digest, its user when it was last read.
        self._known_keys: LRUCache[bytes, User] = LRUCache(_TOKENS_REMEMBERED)

    async def user_for(self, token: str, *, may_defer: bool = False) -> User:
        """Identifies the caller, and has the current task's writes refused if they are removed after now.

        With `may_defer`, a JWT or an API key that was seen before costs no query, and is not yet verified.
        """
        began_at = time.monotonic()
        user = await self._identify(token, may_defer)
        if not may_defer:
            await self.verify(user)
        set_current_request(began_at, user.id, user.key_id)
        return user

    async def verify(self, user: User) -> None:
        """Raises `UserDisabled`, or `StaleKey` if a cached key is no longer valid. Queries at most once."""
        if not user.is_verified:
            async with self._db.connection() as conn:
                [[seen]] = await fetch(conn, "SELECT see_user_v1($1, $2)", user.id, user.key_id)
            _mark_verified(user, seen)

    async def _identify(self, token: str, may_defer: bool) -> User:
        if not token:
            raise Unauthorized("unauthorized", "Send `Authorization: Bearer <API key or JWT>`.")
        digest = hashlib.sha256(token.encode()).digest()
        if token.startswith(KEY_PREFIX) or token.count(".") != 2:
            if may_defer and (known := self._known_keys.get(digest)):
                return User(known.id, known.admin, known.key_id, is_verified=False)
            return await self._by_key(token, digest)
        try:
            if not (found := self._checked.get(digest)):
                found = self._checked[digest] = await self._by_jwt(token)
            return replace(found[0], is_verified=False)
        except jwt.ExpiredSignatureError:
            raise Unauthorized("token_expired", "The token has expired. Get a new one.") from None
        except jwt.PyJWTError as error:
            message = f"The token is not valid: {ascii(str(error))[1:-1]}"
            raise Unauthorized("invalid_token", message) from None

    async def _by_key(self, token: str, digest: bytes) -> User:
        async with self._db.connection() as conn:
            key = await find_key(conn, token)
        if key is None:
            self._known_keys.pop(digest, None)
            message = (
                "The API key is unknown, has expired or was revoked. "
                "Get a new one from an admin, or with `anabranch keys create`."
            )
            raise Unauthorized("invalid_key", message)
        user = self._known_keys[digest] = User(key.user_id, key.admin, key.id)
        _mark_verified(user, key.seen)
        return user

    async def _by_jwt(self, token: str) -> tuple[User, float]:
        """Returns the token's user, and when it expires."""
        settings = self._settings
        header = jwt.get_unverified_header(token)
        admin_claim = settings.jwt_admin_claim
        key: Any
        # Each key goes with its own algorithms, so a public key can never be taken for a secret.
        if settings.jwt_secret and header.get("alg") in _SHARED_SECRET:
            key = _secret_for(token, settings.jwt_secret, settings.jwt_previous_secret)
            algorithms = list(_SHARED_SECRET)
            # Only here, since an identity service may grant any scope that is asked for.
            admin_claim = admin_claim or "scope=admin"
        elif self._key_set and header.get("alg") in _PUBLIC_KEY:
            key, algorithms = await self._key_set.key_for(header.get("kid"), header["alg"]), list(_PUBLIC_KEY)
        else:
            setting = "ANABRANCH_JWT_SECRET" if header.get("alg") in _SHARED_SECRET else "ANABRANCH_JWKS_URL"
            raise Unauthorized("invalid_token", "This server takes no token of this kind.", setting=setting)
        claims = jwt.decode(
            token,
            key,
            algorithms,
            audience=settings.jwt_audience,
            leeway=settings.jwt_clock_skew_seconds,
            options={
                "require": ["exp", "sub"],
                "verify_iat": False,
                "verify_aud": bool(settings.jwt_audience),
            },
        )
        org = _org_in(claims, settings.jwt_org_claim) if settings.jwt_org_claim else None
        # Entra gives each tenant an issuer of its own.
        if (issuer := settings.jwt_issuer) and claims.get("iss") != issuer.replace("{org}", org or "{org}"):
            raise jwt.InvalidIssuerError("Invalid issuer")
        if not is_name(claims["sub"]):
            raise jwt.InvalidTokenError(f"`sub` must be text of 1 to {MAX_NAME} characters")
        if claim := _unmet_claim(claims, settings.jwt_required_claims):
            message = f"The token is not for this application: its `{claim}` is missing or differs."
            raise Unauthorized("invalid_token", message, setting="ANABRANCH_JWT_REQUIRED_CLAIMS")
        # A customer's admin whose token leaves out the organisation must not become the operator.
        may_be_admin = org is not None or not settings.jwt_org_claim
        admin = may_be_admin and admin_claim is not None and _holds(claims, admin_claim)
        groups = _groups_in(claims, settings.jwt_groups_claim) if settings.jwt_groups_claim else frozenset()
        return User(owner_key(claims["sub"], org), admin, token_groups=groups), int(claims["exp"])


def _mark_verified(user: User, seen: dict[str, Any]) -> None:
    """Completes a user with the result of `see_user_v1`, or raises its refusal."""
    check_caller(seen.get("refusal"))
    user.is_verified, user.stored_groups = True, frozenset(seen["groups"])


def _secret_for(token: str, current: SecretStr, previous: SecretStr | None) -> str:
    """Returns the previous secret if it has signed the token, and otherwise the current one."""
    if previous:
        with suppress(jwt.InvalidSignatureError):
            jwt.PyJWS().decode(token, previous.get_secret_value(), _SHARED_SECRET)
            return previous.get_secret_value()
    return current.get_secret_value()


def _groups_in(claims: dict[str, Any], path: str) -> frozenset[str]:
    """Returns the groups in a claim: text, a number, or the items of a list or keys of an object."""
    value = _claim(claims, path)
    values = value if isinstance(value, list | dict) else [value]
    names = (str(each) for each in values if type(each) in (str, int))
    return frozenset(filter(is_name, names))


def _org_in(claims: dict[str, Any], path: str) -> str | None:
    """Returns the organisation in a claim: text, a number, or the only item of a list or key of an object."""
    value = _claim(claims, path)
    if value in (None, "", [], {}):
        return None
    org, *others = value if isinstance(value, list | dict) else [value]
    org = str(org) if type(org) is int else org
    if others or not (isinstance(org, str) and is_org(org)):
        message = f"The token's `{path}` does not name one organisation. Sign in again, and choose one."
        raise Unauthorized("invalid_token", message, setting="ANABRANCH_JWT_ORG_CLAIM")
    return org


def _holds(claims: dict[str, Any], rule: str) -> bool:
    """Tests a `CLAIM=VALUE` rule: the claim must be the value, or a list that has it."""
    name, _, wanted = rule.partition("=")
    value = _claim(claims, name)
    if name in _SCOPE_CLAIMS and isinstance(value, str):
        value = value.split()
    values = value if isinstance(value, list) else [value]
    return wanted in [json.dumps(each) if isinstance(each, int) else each for each in values]


def _unmet_claim(claims: dict[str, Any], rules: list[str]) -> str | None:
    """Returns the name of a claim that has none of the values that the rules allow for it, or None."""
    met = {rule.partition("=")[0] for rule in rules if _holds(claims, rule)}
    return min({rule.partition("=")[0] for rule in rules} - met, default=None)


def _claim(claims: Any, path: str) -> Any:
    """Returns the claim at a dotted path. A name may have dots too, as `https://example.com/roles` has."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    inner = (_claim(claims[name], path[len(name) + 1 :]) for name in claims if path.startswith(f"{name}."))
    return next((value for value in inner if value is not None), None)
