"""Turns a bearer token into a user."""

from dataclasses import dataclass
from typing import Any

import httpx
import jwt

from gateway.auth.key_set import KeySet
from shared.db.engine import Database
from shared.errors import Unauthorized
from shared.keys import KEY_PREFIX, MAX_USER_ID, find_key, is_user_id
from shared.settings import Settings

_SHARED_SECRET = ("HS256", "HS384", "HS512")
_PUBLIC_KEY = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")


@dataclass(frozen=True, slots=True)
class User:
    id: str
    admin: bool


class Authenticator:
    def __init__(self, settings: Settings, db: Database, http: httpx.AsyncClient) -> None:
        self._settings = settings
        self._db = db
        self._key_set = KeySet(settings.jwks_url, http) if settings.jwks_url else None

    async def user_for(self, token: str) -> User:
        if not token:
            raise Unauthorized("unauthorized", "Send `Authorization: Bearer <API key or JWT>`.")
        if token.startswith(KEY_PREFIX) or token.count(".") != 2:
            return await self._by_key(token)
        try:
            return await self._by_jwt(token)
        except jwt.ExpiredSignatureError:
            raise Unauthorized("token_expired", "The token has expired. Get a new one.") from None
        except jwt.PyJWTError as error:
            raise Unauthorized(
                "invalid_token", f"The token is not valid: {ascii(str(error))[1:-1]}"
            ) from None

    async def _by_key(self, token: str) -> User:
        # Not cached, so that a revoked key stops at once on every gateway.
        async with self._db.connection() as conn:
            key = await find_key(conn, token)
        if key is None:
            raise Unauthorized(
                "invalid_key", "The API key is unknown. Make one with `anabranch keys create`."
            )
        return User(key.user_id, key.admin)

    async def _by_jwt(self, token: str) -> User:
        settings = self._settings
        header = jwt.get_unverified_header(token)
        key: Any
        # Each key goes with its own algorithms, so a public key can never be taken for a secret.
        if settings.jwt_secret and header.get("alg") in _SHARED_SECRET:
            key, algorithms = settings.jwt_secret.get_secret_value(), list(_SHARED_SECRET)
        elif self._key_set and header.get("alg") in _PUBLIC_KEY:
            key, algorithms = await self._key_set.key_for(header.get("kid")), list(_PUBLIC_KEY)
        else:
            raise jwt.InvalidAlgorithmError(
                "neither ANABRANCH_JWT_SECRET nor ANABRANCH_JWKS_URL is set for it"
            )
        claims = jwt.decode(
            token,
            key,
            algorithms,
            issuer=settings.jwt_issuer,
            audience=settings.jwt_audience,
            # A token that was made a moment ago by a clock that is ahead of ours is fine.
            options={
                "require": ["exp", "sub"],
                "verify_iat": False,
                "verify_aud": bool(settings.jwt_audience),
            },
        )
        if not is_user_id(claims["sub"]):
            raise jwt.InvalidTokenError(f"`sub` must be text of 1 to {MAX_USER_ID} characters")
        scope = claims.get("scope")
        scopes = scope.split() if isinstance(scope, str) else scope if isinstance(scope, list) else []
        return User(claims["sub"], admin="admin" in scopes)
