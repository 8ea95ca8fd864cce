"""Owner keys, which say whose a row or a point is.

Every `user_id` and `owner` column holds one, so a query that filters by the caller's key stays inside their
organisation without a second condition. A key is for storage alone: show `name_of(key)` and `org_of(key)`.

    ada             the user ada, who is in no organisation
    acme␟ada        the user ada in acme
    acme␟           acme itself, which owns the notes in @org/
    (empty)         everyone, who own the notes in common/
    ␟acme␟ada       a user in no organisation whose name holds the separator, and so forges nothing
"""

import re

from sqlalchemy import Column, ColumnElement, Computed, Table, Text, case, func

from shared.errors import Invalid
from shared.text import clean

MAX_NAME = 255
MAX_ORG = 128

_SEPARATOR = "\x1f"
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
    """Makes the key of a user. It refuses a name or an organisation that there cannot be."""
    if not is_name(name):
        raise Invalid("invalid_user", f"A user's id is text of 1 to {MAX_NAME} characters.")
    if org is not None:
        return org_key(org) + name
    return _SEPARATOR + name if _SEPARATOR in name else name


def org_key(org: str) -> str:
    """Makes the key of an organisation itself, with which the keys of all its users begin."""
    return check_org(org) + _SEPARATOR


def name_of(key: str) -> str:
    """Gives the user's name, which is empty for the key of an organisation or of everyone."""
    return key.split(_SEPARATOR, 1)[-1]


def org_of(key: str) -> str | None:
    org, separator, _ = key.partition(_SEPARATOR)
    return org if org and separator else None


def tenant_of(key: str) -> str:
    """Gives the key under which work takes turns: the organisation's, or for a user in none their own."""
    org, separator, _ = key.partition(_SEPARATOR)
    return org + separator


def name_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Does in SQL what `name_of` does, but gives null for a key that names no user."""
    return func.nullif(func.substr(keys, func.strpos(keys, _SEPARATOR) + 1), "", type_=Text)


def org_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Does in SQL what `org_of` does."""
    return case((func.strpos(keys, _SEPARATOR) > 1, func.split_part(keys, _SEPARATOR, 1, type_=Text)))


def tenant_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Does in SQL what `tenant_of` does."""
    return func.coalesce(func.nullif(func.left(keys, func.strpos(keys, _SEPARATOR)), ""), keys, type_=Text)


def tenant_column() -> Column[str]:
    """Makes a column in which Postgres keeps the tenant of the row's `owner`, for an index."""
    tenant = """COALESCE(NULLIF("left"(owner, strpos(owner, chr(31))), ''::text), owner)"""
    return Column("tenant", Text, Computed(tenant, persisted=True))


def org_column() -> Column[str]:
    """Makes a column in which Postgres keeps the organisation of the row's `user_id`, for an index."""
    org = "CASE WHEN strpos(user_id, chr(31)) > 1 THEN split_part(user_id, chr(31), 1) ELSE NULL::text END"
    return Column("org", Text, Computed(org, persisted=True))


def key_column(table: Table) -> Column[str] | None:
    """Finds the column that says whose a table's rows are, if it has one."""
    return table.c.get("user_id", table.c.get("owner"))


def in_org(table: Table, org: str) -> ColumnElement[bool]:
    """Matches all rows of an organisation: those of its users, and its own."""
    if "org" in table.c:
        return table.c.org == org
    return func.starts_with(key_column(table), org_key(org))
