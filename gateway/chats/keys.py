"""The names that a dialect's client gives to chats and messages, in the form that is stored."""

import hashlib

_OURS = "anabranch:"
_MAX_LENGTH = 200

STANDING_CHAT = f"{_OURS}standing"


def stored_key(name: str) -> str:
    """The name itself, unless it is too long for an index or could pass for one of ours."""
    if len(name) <= _MAX_LENGTH and not name.startswith(_OURS):
        return name
    return _OURS + hashlib.sha256(name.encode()).hexdigest()
