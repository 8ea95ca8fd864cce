"""Signs the short-lived JWTs that tell a server with `credentials = "signed"` whom a request is for."""

import time

import jwt

from shared.errors import StartupError
from shared.plugins.api import Context
from shared.settings.credentials import reveal
from shared.settings.tool_servers import ToolServerSettings

# RFC 7518 requires a key as long as the hash.
_MIN_SECRET_BYTES = 32


class Signer:
    def __init__(self, server: str, settings: ToolServerSettings) -> None:
        assert settings.secret is not None
        self._server, self._seconds = server, settings.token_seconds
        self._secret = reveal(settings.secret, f"The server {server}")
        if len(self._secret.encode()) < _MIN_SECRET_BYTES:
            raise StartupError(
                f"The server {server} needs a `secret` of at least {_MIN_SECRET_BYTES} bytes, "
                "such as that of `openssl rand -hex 24`."
            )

    def token(self, context: Context) -> str:
        now = int(time.time())
        claims = {
            "iss": "anabranch",
            "aud": self._server,
            "sub": context.user_id,
            "org": context.org,
            "groups": context.groups,
            "chat_id": context.chat_id and str(context.chat_id),
            "turn_id": context.turn_id and str(context.turn_id),
            "iat": now,
            "exp": now + self._seconds,
        }
        return jwt.encode(claims, self._secret, "HS256")
