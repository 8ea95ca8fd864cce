"""Applies the Alembic migrations to a database."""

from pathlib import Path

import asyncpg
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, exc, text

from shared.db.engine import engine_for
from shared.db.schema import is_up_to_date, unreachable

MIGRATIONS = Path(__file__).parent / "migrations"


async def migrate(database_url: str | None) -> None:
    engine = engine_for(database_url)
    try:
        async with engine.begin() as conn:
            await conn.run_sync(_upgrade)
    except (OSError, exc.DBAPIError, asyncpg.PostgresError, ValueError) as error:
        raise unreachable(error) from error
    finally:
        await engine.dispose()


def alembic_config(conn: Connection) -> Config:
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def _upgrade(conn: Connection) -> None:
    conn.execute(text("SET LOCAL lock_timeout = '10min'"))
    # A second run waits here, and then finds nothing to do.
    conn.execute(text("SELECT pg_advisory_xact_lock(hashtextextended('anabranch migrate', 0))"))
    if not is_up_to_date(MigrationContext.configure(conn).get_current_revision()):
        command.upgrade(alembic_config(conn), "head")
