"""The tables of users' and organisations' limits, and of the usage counters that they are checked against."""

from sqlalchemy import BigInteger, Boolean, Column, Date, Index, Numeric, Table, Text, text

from shared.db.columns import Json, metadata, serial_id, stamp
from shared.db.owner_columns import org_column

# The limits of a user, or under its own key those of an organisation. Each is a `NewLimits` without nulls.
allowances = Table(
    "allowances",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("by_operator", Json, nullable=False, server_default="{}"),
    Column("by_admin", Json, nullable=False, server_default="{}"),
)

# The tokens and cost of finished model calls, summed by the UTC day on which they began.
spending = Table(
    "spending",
    metadata,
    Column("owner", Text, primary_key=True),
    # An organisation's key has two rows a day: the total of all in it, and the share of its `@org/` notes.
    Column("whole_org", Boolean, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
    Column("cost", Numeric, nullable=False),
)

# Recent starts of turns, for the rate limit. Unlike rows of `turns`, these outlive an erased chat.
turn_starts = Table(
    "turn_starts",
    metadata,
    serial_id(),
    Column("user_id", Text, nullable=False),
    org_column(),
    stamp("at"),
    Index("turn_starts_by_user", "user_id", "at"),
    Index("turn_starts_by_org", "org", "at", postgresql_where=text("org IS NOT NULL")),
)
