"""Issues and checks tokens that read one turn's events, since a browser's `EventSource` sends no header."""

import secrets
import time
from typing import Self
from uuid import UUID

import jwt

from gateway.auth.keys import revoked_among
from gateway.stored_secrets import stored_secret
from shared.db.engine import Database
from shared.errors import Unauthorized


class TurnTokens:
    def __init__(self, db: Database, secret: str, lifetime_seconds: float) -> None:
        self._db = db
        self._secret = secret
        self._lifetime_seconds = lifetime_seconds

    @classmethod
    async def load(cls, db: Database, lifetime_seconds: float) -> Self:
        """Reads the secret that signs the tokens. The first gateway to start makes it."""
        secret = await stored_secret(db, "turn_tokens", secrets.token_hex())
        return cls(db, secret, lifetime_seconds)

    def issue(self, turn_id: UUID, key_id: str | None) -> str:
        """Makes a token. One that an API key asked for is revoked with that key."""
        claims = {"aud": str(turn_id), "exp": int(time.time() + self._lifetime_seconds), "key": key_id}
        return jwt.encode(claims, self._secret)

    async def check(self, token: str, turn_id: UUID) -> str | None:
        """Refuses a token that does not open this turn. Returns the id of the key that asked for it."""
        try:
            key_id: str | None = jwt.decode(token, self._secret, ["HS256"], audience=str(turn_id)).get("key")
        except jwt.PyJWTError:
            message = "The token has expired or is not for this turn. GET the turn for a new `events_url`."
            raise Unauthorized("invalid_token", message) from None
        if key_id:
            async with self._db.connection() as conn:
                if await revoked_among(conn, {key_id}):
                    raise Unauthorized("invalid_token", "The API key that this link came from was revoked.")
        return key_id
