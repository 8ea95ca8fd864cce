"""Hashes what clients send, with a secret key."""

import hmac
from collections.abc import Sequence


def keyed_digest(key: bytes, pieces: Sequence[bytes]) -> str:
    """Returns an HMAC of data that may hold credentials, so the stored hash cannot be used to guess them."""
    digest = hmac.new(key, digestmod="sha256")
    for piece in pieces:
        digest.update(len(piece).to_bytes(8))
        digest.update(piece)
    return digest.hexdigest()[:32]


def sent_digest(key: bytes, text: str) -> str:
    """Stands in for a text that a hook has rewritten, so that it is recognised when a client resends it."""
    return keyed_digest(key, [text.encode()])
