"""Fetches an identity service's public keys. PyJWT's client would block, and fetch for every unknown id."""

import asyncio
import time

import httpx
import jwt
import structlog

from shared.errors import Unavailable
from shared.http import NO_ANSWER

log = structlog.get_logger()

_FRESH_SECONDS = 300
_BETWEEN_FETCHES_SECONDS = 5


class KeySet:
    def __init__(self, url: str, http: httpx.AsyncClient) -> None:
        self._url = url
        self._http = http
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._tried_at = float("-inf")
        self._fetching = asyncio.Lock()

    async def key_for(self, key_id: str | None) -> jwt.PyJWK:
        if key_id not in self._keys or time.monotonic() - self._tried_at > _FRESH_SECONDS:
            async with self._fetching:
                if time.monotonic() - self._tried_at > _BETWEEN_FETCHES_SECONDS:
                    await self._fetch()
        if not self._keys:
            raise Unavailable("The sign-in service", setting="ANABRANCH_JWKS_URL")
        if key_id not in self._keys:
            raise jwt.InvalidTokenError("its key is not in the key set")
        return self._keys[key_id]

    async def _fetch(self) -> None:
        """Replaces the keys. If that fails, the old ones stay in use."""
        try:
            async with asyncio.timeout(3):
                response = (await self._http.get(self._url, follow_redirects=True)).raise_for_status()
            self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_json(response.text)}
        except (*NO_ANSWER, ValueError, jwt.PyJWTError):
            log.exception("key_set_not_fetched")
        self._tried_at = time.monotonic()
