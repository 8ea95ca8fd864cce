"""The `credentials` field of the requests that start or resume a turn."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, SecretStr

_LONGEST_TOKEN = 16_384
_TOKEN = re.compile(rf"[!-~]{{1,{_LONGEST_TOKEN}}}")


def _check_tokens(given: object) -> object:
    # The error of a single item would quote its key, which may be a token in the wrong place.
    tokens = given.values() if isinstance(given, dict) else ()
    if not all(isinstance(token, str) and _TOKEN.fullmatch(token) for token in tokens):
        raise ValueError(f"a token is up to {_LONGEST_TOKEN:,} ASCII characters, without spaces or `Bearer`")
    return given


# `exclude` keeps it out of every dump of its request, and so out of the idempotency hash.
GivenCredentials = Annotated[dict[str, SecretStr] | None, BeforeValidator(_check_tokens), Field(exclude=True)]
