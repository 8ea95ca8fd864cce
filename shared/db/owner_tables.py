"""The tables of users and organisations. `owner_check.py` tells how they are filled and used."""

from sqlalchemy import Column, Computed, Index, LargeBinary, Table, Text, text

from shared.db.columns import Time, metadata, stamp
from shared.db.owner_columns import org_column

users = Table(
    "users",
    metadata,
    Column("user_id", Text, primary_key=True),
    org_column(),
    stamp("created_at"),
    Index("users_by_org", "org", "user_id", postgresql_where=text("org IS NOT NULL")),
)

orgs = Table(
    "orgs",
    metadata,
    # The organisation's own owner key.
    Column("owner", Text, primary_key=True),
    Column("org", Text, Computed("split_part(owner, chr(31), 1)", persisted=True), unique=True),
    stamp("created_at"),
)

# The users and organisations that were erased or moved away in the last day.
removals = Table(
    "removals",
    metadata,
    # The SHA-256 of the owner key, so that the name of an erased user is not kept.
    Column("owner_hash", LargeBinary, primary_key=True),
    # Null until the erasure has finished.
    Column("removed_at", Time),
)
