"""The tables of users and organisations. `owner_check.py` tells how they are filled and used."""

from sqlalchemy import ARRAY, Boolean, Column, Computed, Float, Index, LargeBinary, Table, Text, text

from shared.db.columns import Time, metadata, stamp
from shared.db.owner_columns import org_column

users = Table(
    "users",
    metadata,
    Column("user_id", Text, primary_key=True),
    org_column(),
    stamp("created_at"),
    Column("disabled", Boolean, nullable=False, server_default="false"),
    # The groups that an admin has set. A JWT may name more.
    Column("groups", ARRAY(Text), nullable=False, server_default="{}"),
    # Set by `see_user_v1`, at most once in five minutes. Null until the user's first request.
    Column("last_seen_at", Time),
    # Whether the user has ever searched their chats. Only then are those indexed.
    Column("searches_chats", Boolean, nullable=False, server_default="false"),
    Index("users_by_org", "org", "user_id", postgresql_where=text("org IS NOT NULL")),
)

orgs = Table(
    "orgs",
    metadata,
    # The organisation's own owner key.
    Column("owner", Text, primary_key=True),
    Column("org", Text, Computed("split_part(owner, chr(31), 1)", persisted=True), unique=True),
    stamp("created_at"),
    # Null leaves it to `ANABRANCH_RETENTION_DAYS`.
    Column("retention_days", Float),
    Column("public_shares", Boolean, nullable=False, server_default="true"),
    Column("support_access", Boolean, nullable=False, server_default="false"),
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
