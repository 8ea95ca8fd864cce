"""Installs the SQL functions that make a turn's transitions. Their files are in `shared/turns/sql/`.

A function's name ends in its version. Once released it never changes: a change is a new version beside it,
with a migration of its own, so that the services of the earlier release go on running during an upgrade.
"""

from importlib.resources import files

from alembic import op


def create_functions(*file_names: str) -> None:
    """Executes these files of `shared/turns/sql/` in an Alembic migration. Each holds one statement."""
    for name in file_names:
        op.get_bind().exec_driver_sql((files("shared.turns") / "sql" / name).read_text(encoding="utf-8"))
