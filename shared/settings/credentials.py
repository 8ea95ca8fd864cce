"""Values in the settings file that may hold keys, and may take them from the environment as `${NAME}`."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from shared.environment import environment
from shared.errors import StartupError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_NAMES_A_KEY = re.compile("auth|key|token|secret|passw|cookie", re.IGNORECASE)


def _fill_in(secret: SecretStr) -> SecretStr:
    # A variable that is not set stays as it is: the gateway reads the same file and has no need of keys.
    return SecretStr(
        _VARIABLE.sub(lambda name: environment().get(name[1], name[0]), secret.get_secret_value())
    )


Credential = Annotated[SecretStr, AfterValidator(_fill_in)]


def variables_in(text: str) -> list[str]:
    """Returns the name in each `${NAME}` of a value."""
    return _VARIABLE.findall(text)


def reveal(secret: SecretStr, owner: str) -> str:
    value = secret.get_secret_value().strip()
    if unset := _VARIABLE.search(value):
        raise StartupError(f"{owner} needs the variable {unset[1]}, which is not set.")
    return value


def reveal_headers(headers: Mapping[str, SecretStr], owner: str) -> dict[str, str]:
    revealed = {name: reveal(value, owner) for name, value in headers.items()}
    for name, value in revealed.items():
        if not (value.isascii() and value.isprintable()):
            raise StartupError(f"{owner} has a line break or a character beyond ASCII in its {name} header.")
    return revealed


def keys_among(values: Mapping[str, str]) -> list[str]:
    """Returns the values of the headers or variables whose names suggest a secret, for redaction.

    Their parts are included too, since a server may echo one cookie, or a token without its `Bearer`.
    """
    wholes = [value for name, value in values.items() if _NAMES_A_KEY.search(name)]
    return wholes + [part for whole in wholes for part in re.split(r"[\s;,=]+", whole)]


def without_keys(text: str, keys: Iterable[str]) -> str:
    for key in keys:
        # Anything shorter is a stand-in, such as `none`, and would match ordinary words.
        if len(key) >= 8:
            text = text.replace(key, "[key]")
            # A text that was cut may end with the start of a key.
            start = text.find(key[:16], -len(key))
            while start >= 0 and not key.startswith(text[start:]):
                start = text.find(key[:16], start + 1)
            if start >= 0:
                text = text[:start] + "[key]"
    return text
