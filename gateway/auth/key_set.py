"""Fetches an identity service's public keys. PyJWT's client would block, and fetch for every unknown id."""

import asyncio
import time
from typing import Any

import httpx
import jwt
import structlog

from shared.errors import Unavailable
from shared.http import NO_ANSWER

log = structlog.get_logger()

_FRESH_SECONDS = 300
_BETWEEN_FETCHES_SECONDS = 5
_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")


class KeySet:
    def __init__(self, url: str, http: httpx.AsyncClient) -> None:
        self._url = url
        self._http = http
        # By id, and then by the algorithms that the key may be used with.
        self._keys: dict[str | None, dict[str, jwt.PyJWK]] = {}
        self._tried_at = float("-inf")
        self._fetching = asyncio.Lock()

    async def key_for(self, key_id: str | None, algorithm: str) -> jwt.PyJWK:
        if key_id not in self._keys or time.monotonic() - self._tried_at > _FRESH_SECONDS:
            async with self._fetching:
                if time.monotonic() - self._tried_at > _BETWEEN_FETCHES_SECONDS:
                    await self._fetch()
        if not self._keys:
            raise Unavailable("The sign-in service", setting="ANABRANCH_JWKS_URL")
        if key_id not in self._keys:
            raise jwt.InvalidTokenError("its key is not in the key set")
        if algorithm not in self._keys[key_id]:
            raise jwt.InvalidAlgorithmError("its key is not for its algorithm")
        return self._keys[key_id][algorithm]

    async def _fetch(self) -> None:
        """Replaces the keys. If that fails, the old ones stay in use."""
        try:
            async with asyncio.timeout(3):
                response = (await self._http.get(self._url, follow_redirects=True)).raise_for_status()
            self._keys = _read_keys(response.json())
        except (*NO_ANSWER, ValueError, jwt.PyJWTError):
            log.exception("key_set_not_fetched")
        self._tried_at = time.monotonic()


def _read_keys(key_set: Any) -> dict[str | None, dict[str, jwt.PyJWK]]:
    listed = key_set.get("keys") if isinstance(key_set, dict) else None
    if not isinstance(listed, list):
        raise ValueError("The reply is not a JSON Web Key Set.")
    keys: dict[str | None, dict[str, jwt.PyJWK]] = {}
    for key in jwt.PyJWKSet([variant for each in listed for variant in _for_each_algorithm(each)]):
        keys.setdefault(key.key_id, {})[key.algorithm_name] = key
    return keys


def _for_each_algorithm(key: Any) -> list[Any]:
    """Copies an RSA key that names no algorithm once for each RSA algorithm. PyJWT would allow only RS256."""
    if isinstance(key, dict) and key.get("kty") == "RSA" and not key.get("alg"):
        return [key | {"alg": algorithm} for algorithm in _RSA_ALGORITHMS]
    return [key]
