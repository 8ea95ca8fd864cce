"""Reads owner keys in SQL, as `shared/owners.py` reads them in Python."""

from sqlalchemy import Column, ColumnElement, Computed, Table, Text, case, func

from shared.owners import SEPARATOR, org_key


def name_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Does in SQL what `name_of` does, but gives null for a key that names no user."""
    return func.nullif(func.substr(keys, func.strpos(keys, SEPARATOR) + 1), "", type_=Text)


def org_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Does in SQL what `org_of` does."""
    return case((func.strpos(keys, SEPARATOR) > 1, func.split_part(keys, SEPARATOR, 1, type_=Text)))


def tenant_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Does in SQL what `tenant_of` does."""
    return func.coalesce(func.nullif(func.left(keys, func.strpos(keys, SEPARATOR)), ""), keys, type_=Text)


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
