"""Finds the tables whose rows have an owner, so that a new one is erased and moved without being listed."""

from sqlalchemy import Column, Table

# Importing these modules registers their tables in `metadata`.
from shared.db import (  # noqa: F401
    agent_tables,
    attachment_tables,
    event_tables,
    limit_tables,
    memory_tables,
    model_tables,
    note_tables,
    owner_tables,
    schedule_tables,
    tables,
)
from shared.db.columns import metadata
from shared.db.owner_columns import key_column


def owned_tables(*, without: tuple[Table, ...] = ()) -> list[tuple[Table, Column[str]]]:
    """Lists each table with its column of owner keys. A table comes before those that it refers to."""
    found = ((table, key_column(table)) for table in reversed(metadata.sorted_tables))
    return [(table, column) for table, column in found if column is not None and table not in without]
