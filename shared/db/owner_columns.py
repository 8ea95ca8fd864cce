"""Reads owner keys in SQL, as `shared/owners.py` reads them in Python."""

from sqlalchemy import Column, ColumnElement, Computed, Table, Text, case, func

from shared.owners import SEPARATOR, org_key


def name_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Returns SQL for the user's name in an owner key, which is null if the key names no user."""
    return func.nullif(func.substr(keys, func.strpos(keys, SEPARATOR) + 1), "", type_=Text)


def org_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Returns SQL for the organisation in an owner key, which is null if there is none."""
    return case((func.strpos(keys, SEPARATOR) > 1, func.split_part(keys, SEPARATOR, 1, type_=Text)))


def tenant_in(keys: ColumnElement[str]) -> ColumnElement[str]:
    """Returns SQL for an owner key's tenant: its organisation's key, or the key itself if it has none."""
    return func.coalesce(func.nullif(func.left(keys, func.strpos(keys, SEPARATOR)), ""), keys, type_=Text)


def tenant_column() -> Column[str]:
    """Returns a generated column that holds the tenant of the row's `owner`, for use in an index."""
    tenant = """COALESCE(NULLIF("left"(owner, strpos(owner, chr(31))), ''::text), owner)"""
    return Column("tenant", Text, Computed(tenant, persisted=True))


def org_column() -> Column[str]:
    """Returns a generated column that holds the organisation of the row's `user_id`, for use in an index."""
    org = "CASE WHEN strpos(user_id, chr(31)) > 1 THEN split_part(user_id, chr(31), 1) ELSE NULL::text END"
    return Column("org", Text, Computed(org, persisted=True))


def key_column(table: Table) -> Column[str] | None:
    """Returns the table's column of owner keys, `user_id` or `owner`, or None if it has neither."""
    return table.c.get("user_id", table.c.get("owner"))


def in_org(table: Table, org: str) -> ColumnElement[bool]:
    """Matches all rows of an organisation: those of its users, and its own."""
    if "org" in table.c:
        return table.c.org == org
    return func.starts_with(key_column(table), org_key(org))
