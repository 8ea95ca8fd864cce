"""Owner keys: strings that identify the user or organisation that owns a row or a search index entry.

Every `user_id` and `owner` column holds one, so a query that filters by the caller's key stays inside their
organisation without a second condition. A key is for storage alone: show `name_of(key)` and `org_of(key)`.

    ada             the user ada, who is in no organisation
    acme␟ada        the user ada in acme
    acme␟           acme itself, which owns the notes in @org/
    (empty)         everyone, who own the notes in common/
    ␟acme␟ada       a user in no organisation whose name holds the separator, and so forges nothing
"""

import re
from typing import Literal

from shared.errors import Invalid
from shared.text import clean

# Whose an agent is: the operator's, from the settings file, or an organisation's.
AgentSource = Literal["file", "org"]

MAX_NAME = 255
MAX_ORG = 128

SEPARATOR = "\x1f"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def is_name(value: str) -> bool:
    return 0 < len(value) <= MAX_NAME and clean(value) == value


def is_org(value: str) -> bool:
    return 0 < len(value) <= MAX_ORG and clean(value) == value and not _CONTROL.search(value)


def check_org(org: str) -> str:
    if not is_org(org):
        raise Invalid("invalid_org", f"An organisation's id is one line of 1 to {MAX_ORG} characters.")
    return org


def owner_key(name: str, org: str | None = None) -> str:
    """Returns a user's owner key. Raises `Invalid` if the name or the organisation's id is malformed."""
    if not is_name(name):
        raise Invalid("invalid_user", f"A user's id is text of 1 to {MAX_NAME} characters.")
    if org is not None:
        return org_key(org) + name
    return SEPARATOR + name if SEPARATOR in name else name


def org_key(org: str) -> str:
    """Returns an organisation's own owner key, which is a prefix of the keys of all its users."""
    return check_org(org) + SEPARATOR


def name_of(key: str) -> str:
    """Returns the user's name in an owner key. It is empty for the key of an organisation or of everyone."""
    return key.split(SEPARATOR, 1)[-1]


def org_of(key: str) -> str | None:
    org, separator, _ = key.partition(SEPARATOR)
    return org if org and separator else None


def tenant_of(key: str) -> str:
    """Returns the key by which work is shared fairly: the organisation's, or the user's if they have none."""
    org, separator, _ = key.partition(SEPARATOR)
    return org + separator
