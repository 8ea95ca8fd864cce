"""The version of the schema that this release reads and writes."""

import asyncio
import time

import asyncpg
from sqlalchemy import exc, text

from shared.db.engine import Database
from shared.errors import StartupError, Unavailable

SCHEMA_VERSION = "0002"

_WAIT_SECONDS = 20


async def check_schema(db: Database) -> None:
    """Refuse a database that this release cannot use. Wait a little for one that is still starting."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            return _check(await _stored_version(db))
        except Unavailable as error:
            if time.monotonic() > deadline:
                raise unreachable(error.__cause__ or error) from None
            await asyncio.sleep(0.25)
        except (exc.DBAPIError, asyncpg.PostgresError, ValueError) as error:
            raise unreachable(error) from None


def unreachable(error: BaseException) -> StartupError:
    reason = str(getattr(error, "orig", error)) or "no answer in time"
    return StartupError(f"Cannot use the database of ANABRANCH_DATABASE_URL: {reason}")


def too_new(version: str) -> StartupError:
    return StartupError(
        f"The database has schema {version}, and this release knows only up to {SCHEMA_VERSION}. "
        "Run the newer release, or restore a backup."
    )


async def _stored_version(db: Database) -> str | None:
    async with db.connection() as conn:
        if await conn.scalar(text("SELECT to_regclass('alembic_version') IS NULL")):
            return None
        version: str | None = await conn.scalar(text("SELECT version_num FROM alembic_version"))
        return version


def _check(version: str | None) -> None:
    if version is None or version < SCHEMA_VERSION:
        raise StartupError("The database is not up to date. Run `anabranch migrate`.")
    if version > SCHEMA_VERSION:
        raise too_new(version)
