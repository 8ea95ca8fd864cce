"""Signs the JWTs with which an application's backend acts as one of its users."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

TOKEN_SECONDS = 300


@dataclass(frozen=True)
class Identity:
    """Who a client is: the holder of a fixed key, or the subject of `claims` that `secret` signs."""

    key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    claims: Mapping[str, Any] = field(default_factory=dict)
    org: str | None = None

    def token(self, seconds: float = TOKEN_SECONDS) -> str:
        if self.key:
            return self.key
        if not (self.secret and "sub" in self.claims):
            raise ValueError("A client with `jwt_secret` is nobody yet. Call `as_user`, and use its result.")
        # PyJWT loads `cryptography` where that is installed, which is slow, and needless with an API key.
        import jwt

        return jwt.encode({**self.claims, "exp": int(time.time() + seconds)}, self.secret, "HS256")
