"""Encrypts the secrets that are stored, with a key that Postgres and Redis never see.

They are a user's tokens for a turn, and an organisation's keys for its own models.
"""

import base64
import os
from collections.abc import Mapping
from contextlib import suppress
from uuid import UUID

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import SecretStr

from shared.errors import Conflict, Invalid, StartupError
from shared.settings import Settings

# Tokens by the name of their server: as a request gives them, and as a turn's row holds them.
Credentials = Mapping[str, SecretStr]
EncryptedCredentials = dict[str, str]

KEY_SETTING = "ANABRANCH_CREDENTIALS_KEY"
_NONCE_BYTES = 12


class WrongKey(Exception):
    """A secret was encrypted with another key, or for another context."""


class Vault:
    """Encrypts with the credentials key, and decrypts with that or the previous one."""

    def __init__(self, settings: Settings) -> None:
        self._servers = [
            name for name, server in settings.tool_servers().items() if server.credentials == "turn"
        ]
        keys = settings.credentials_key, settings.credentials_previous_key
        self._keys = [key.get_secret_value().encode() for key in keys if key]
        if self._servers and not self._keys:
            raise StartupError(
                f'The server {self._servers[0]} has credentials = "turn", which needs {KEY_SETTING}. '
                "Give gateways and workers the same random secret, such as that of `openssl rand -hex 24`."
            )

    def encrypt_secret(self, secret: SecretStr, context: bytes) -> str:
        """`context` says what the secret is for. It cannot be decrypted for any other."""
        if not self._keys:
            message = "This deployment cannot store keys yet. Ask the operator to set a credentials key."
            raise Conflict("no_credentials_key", message, setting=KEY_SETTING)
        nonce = os.urandom(_NONCE_BYTES)
        data = _cipher(self._keys[0], context).encrypt(nonce, secret.get_secret_value().encode(), None)
        return base64.b64encode(nonce + data).decode()

    def decrypt_secret(self, encrypted: str, context: bytes) -> SecretStr:
        """Raises `WrongKey`."""
        stored = base64.b64decode(encrypted)
        nonce, data = stored[:_NONCE_BYTES], stored[_NONCE_BYTES:]
        for key in self._keys:
            with suppress(InvalidTag):
                return SecretStr(_cipher(key, context).decrypt(nonce, data, None).decode())
        raise WrongKey

    def reencrypt(self, encrypted: str, context: bytes) -> str:
        """Returns a stored secret as the current key encrypts it. Raises `WrongKey`."""
        return self.encrypt_secret(self.decrypt_secret(encrypted, context), context)

    def encrypt(self, turn_id: UUID, credentials: Credentials | None) -> EncryptedCredentials | None:
        encrypted = {}
        for server, token in (credentials or {}).items():
            if server not in self._servers:
                # Neither name is told: one may be a token in the wrong place, the other another tenant's.
                message = '`credentials` may name only servers that have credentials = "turn".'
                raise Invalid("unknown_server", message)
            encrypted[server] = self.encrypt_secret(token, token_context(turn_id, server))
        return encrypted or None

    def decrypt(self, turn_id: UUID, encrypted: EncryptedCredentials) -> Credentials:
        """Decrypts a turn's tokens, skipping servers that no longer take one. Raises `WrongKey`."""
        return {
            server: self.decrypt_secret(encrypted[server], token_context(turn_id, server))
            for server in encrypted.keys() & self._servers
        }


def token_context(turn_id: UUID, server: str) -> bytes:
    return turn_id.bytes + server.encode()


def _cipher(key: bytes, context: bytes) -> AESGCM:
    # Each context has a key of its own, so a secret that is copied to another row does not open.
    return AESGCM(HKDF(SHA256(), 32, salt=None, info=context).derive(key))
