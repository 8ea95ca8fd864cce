"""Encrypts a user's MCP tokens for a turn, with a key that Postgres and Redis never see."""

import base64
import os
from collections.abc import Mapping
from uuid import UUID

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import SecretStr

from shared.errors import Invalid, StartupError
from shared.settings import Settings

# Tokens by the name of their MCP server: as a request gives them, and as a turn's row holds them.
Credentials = Mapping[str, SecretStr]
EncryptedCredentials = dict[str, str]

KEY_SETTING = "ANABRANCH_CREDENTIALS_KEY"
_NONCE_BYTES = 12


class WrongKey(Exception):
    """A token was encrypted with another key, or for another turn or server."""


class Vault:
    def __init__(self, settings: Settings) -> None:
        self._servers = [
            name for name, server in settings.mcp_servers.items() if server.credentials == "turn"
        ]
        self._secret = (
            settings.credentials_key.get_secret_value().encode() if settings.credentials_key else b""
        )
        if self._servers and not self._secret:
            raise StartupError(
                f'The MCP server {self._servers[0]} has credentials = "turn", which needs {KEY_SETTING}. '
                "Give gateways and workers the same random secret, such as that of `openssl rand -hex 24`."
            )

    def encrypt(self, turn_id: UUID, credentials: Credentials | None) -> EncryptedCredentials | None:
        encrypted = {}
        for server, token in (credentials or {}).items():
            if server not in self._servers:
                # Neither name is told: one may be a token in the wrong place, the other another tenant's.
                message = '`credentials` may name only MCP servers that have credentials = "turn".'
                raise Invalid("unknown_server", message)
            nonce = os.urandom(_NONCE_BYTES)
            data = self._cipher(turn_id, server).encrypt(nonce, token.get_secret_value().encode(), None)
            encrypted[server] = base64.b64encode(nonce + data).decode()
        return encrypted or None

    def decrypt(self, turn_id: UUID, encrypted: EncryptedCredentials) -> Credentials:
        """Decrypts a turn's tokens, skipping servers that no longer take one. Raises `WrongKey`."""
        credentials = {}
        for server in encrypted.keys() & self._servers:
            stored = base64.b64decode(encrypted[server])
            try:
                token = self._cipher(turn_id, server).decrypt(
                    stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], None
                )
            except InvalidTag:
                raise WrongKey from None
            credentials[server] = SecretStr(token.decode())
        return credentials

    def _cipher(self, turn_id: UUID, server: str) -> AESGCM:
        # Each token has a key of its own, so one that is copied to another row or server does not open.
        return AESGCM(
            HKDF(SHA256(), 32, salt=None, info=turn_id.bytes + server.encode()).derive(self._secret)
        )
