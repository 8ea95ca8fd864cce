"""Signs the short-lived JWTs that tell a server with `credentials = "signed"` whom a request is for.

With `credentials = "signed"`, each request to an MCP or OpenAPI server has a new JWT as its bearer token,
signed with the server's `secret` (HS256). Only workers need that secret. Clients send nothing for it, so it
also serves schedules and turns that have waited for a day.

| Claim | Value |
|---|---|
| `sub`, `org` | the user, whose id is unique only within `org`; `org` is null for a user in none |
| `groups` | the user's groups |
| `chat_id`, `turn_id` | what the request is for |
| `iss`, `aud` | `anabranch`, and the server's name in the settings file |
| `iat`, `exp` | the token is valid for the server's `token_seconds` |

The token is masked if the server repeats it. A replay signs no token, and gets only the recorded results of
these tools.
"""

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
