"""A new table that holds something of a user's is not left out of exports by oversight."""

from sqlalchemy import Column, ForeignKey, MetaData, Table, Text

import gateway.accounts.tables  # noqa: F401
from agent_worker.portability import exporting, layout
from shared.db.columns import metadata
from shared.db.owner_columns import key_column


def owned_among(tables):
    """Names the tables that have a column of owners, or that refer to such a table in any number of steps."""
    owned = set()
    for table in tables.sorted_tables:
        if key_column(table) is not None or any(key.column.table.name in owned for key in table.foreign_keys):
            owned.add(table.name)
    return owned


def test_every_owned_table_is_exported_or_left_out_for_a_reason():
    assert owned_among(metadata) - layout.EXPORTED_TABLES == set(layout.LEFT_OUT_TABLES), (
        "Export the table and add it to EXPORTED_TABLES, or say in LEFT_OUT_TABLES why it is left out."
    )


def test_the_export_uses_each_table_that_it_is_said_to_hold():
    used = {value.name for value in vars(exporting).values() if isinstance(value, Table)}
    assert used >= layout.EXPORTED_TABLES


def test_a_table_is_owned_through_its_foreign_keys():
    tables = MetaData()
    Table("lists", tables, Column("id", Text, primary_key=True), Column("user_id", Text))
    Table("items", tables, Column("id", ForeignKey("lists.id"), primary_key=True))
    Table("marks", tables, Column("id", ForeignKey("items.id")))
    Table("locks", tables, Column("id", Text))
    assert owned_among(tables) == {"lists", "items", "marks"}
