"""Database access for the commands that connect to Postgres directly instead of through a gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import asyncpg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from anabranch.errors import CommandError
from anabranch.local.state import running_dev
from anabranch.settings import data_dir
from shared.db.engine import Database
from shared.db.schema import check_schema, unreachable
from shared.errors import Unavailable
from shared.settings import Settings, load_settings

T = TypeVar("T")


def settings_with_database() -> Settings:
    """Load the settings. If they name no database, use that of a running `dev`."""
    settings = load_settings()
    if settings.database_url:
        return settings
    if dev := running_dev(data_dir(settings)):
        return settings.model_copy(update={"database_url": dev.database_url})
    raise CommandError(
        f"No `anabranch dev` is running on {data_dir(settings)}. Start one, or set ANABRANCH_DATABASE_URL."
    )


def in_transaction(
    settings: Settings, work: Callable[[AsyncConnection], Awaitable[T]], *, seconds: float = 10
) -> T:
    async def transact(db: Database) -> T:
        async with db.transaction(seconds=seconds) as conn:
            return await work(conn)

    return on_database(settings, transact)


def on_database(settings: Settings, work: Callable[[Database], Awaitable[T]]) -> T:
    async def run() -> T:
        db = Database(settings)
        try:
            # `check_schema` would wait for a server that is down, which suits a service but not a person.
            async with db.connection():
                pass
            await check_schema(db)
            return await work(db)
        except (Unavailable, DBAPIError, asyncpg.PostgresError, ValueError) as error:
            raise unreachable(error.__cause__ or error) from error
        finally:
            await db.close()

    return asyncio.run(run())
