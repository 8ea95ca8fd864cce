"""Converts the ids that a client chooses for its chats and messages into the form that is stored."""

import hashlib

_RESERVED_PREFIX = "anabranch:"
_MAX_LENGTH = 200

# The id of the one chat that a user has for requests that name none.
STANDING_CHAT = f"{_RESERVED_PREFIX}standing"
# The prefix of the client ids that we make for the questions of a history.
HISTORY_PREFIX = f"{_RESERVED_PREFIX}history:"


def storable_id(name: str) -> str:
    """Returns the client's id, or its hash if it is too long for an index or has our reserved prefix."""
    if len(name) <= _MAX_LENGTH and not name.startswith(_RESERVED_PREFIX):
        return name
    return _RESERVED_PREFIX + hashlib.sha256(name.encode()).hexdigest()


def is_as_given(stored_id: str) -> bool:
    """Tells whether a stored id is the client's own text, and not a hash or one of ours."""
    return not stored_id.startswith(_RESERVED_PREFIX)
