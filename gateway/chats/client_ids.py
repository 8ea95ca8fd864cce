"""Turns the ids that a dialect's client gives to its chats and messages into the form that is stored."""

import hashlib

_RESERVED_PREFIX = "anabranch:"
_MAX_LENGTH = 200

# The id of the one chat that a user has for requests that name none.
STANDING_CHAT = f"{_RESERVED_PREFIX}standing"
# What comes before the digest that names a question of a client which has no ids.
HISTORY_PREFIX = f"{_RESERVED_PREFIX}history:"


def storable_id(name: str) -> str:
    """Gives the name itself, or its hash if it is too long for an index or could pass for one of ours."""
    if len(name) <= _MAX_LENGTH and not name.startswith(_RESERVED_PREFIX):
        return name
    return _RESERVED_PREFIX + hashlib.sha256(name.encode()).hexdigest()


def is_as_given(stored_id: str) -> bool:
    """Tells whether a stored id is the client's own text, and not a hash or one of ours."""
    return not stored_id.startswith(_RESERVED_PREFIX)
