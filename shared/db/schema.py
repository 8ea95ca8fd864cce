"""The version of the schema that this release reads and writes."""

import asyncio
import time

import asyncpg
from sqlalchemy import column, exc, func, select, table

from shared.db.engine import Database
from shared.errors import StartupError, Unavailable

SCHEMA_VERSION = "0099"

_WAIT_SECONDS = 20
# Each release has a block of 100 migration numbers: this one's end by 0099, and the next begin at 0100.
_NUMBERS_PER_RELEASE = 100


async def check_schema(db: Database) -> None:
    """Raises `StartupError` unless the schema suits this release. Waits a little for Postgres to start."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            if is_up_to_date(await _stored_version(db)):
                return
            raise StartupError("The database is not up to date. Run `anabranch migrate`.")
        except Unavailable as error:
            if time.monotonic() > deadline:
                raise unreachable(error.__cause__ or error) from None
            await asyncio.sleep(0.25)
        except (exc.DBAPIError, asyncpg.PostgresError, ValueError) as error:
            raise unreachable(error) from None


def unreachable(error: BaseException) -> StartupError:
    reason = str(getattr(error, "orig", error)) or "no answer in time"
    return StartupError(f"Cannot use the database of ANABRANCH_DATABASE_URL: {reason}")


def is_up_to_date(version: str | None) -> bool:
    """Returns whether this release can run on a schema version. Raises `StartupError` if it is too new.

    A release's migrations only add to what the release before it uses, so the next release's schema will do.
    """
    if int(version or 0) // _NUMBERS_PER_RELEASE > int(SCHEMA_VERSION) // _NUMBERS_PER_RELEASE + 1:
        raise StartupError(
            f"The database has schema {version}, more than one release ahead of ours, {SCHEMA_VERSION}. "
            "Run the newer release, or restore a backup."
        )
    return int(version or 0) >= int(SCHEMA_VERSION)


async def _stored_version(db: Database) -> str | None:
    async with db.connection() as conn:
        if await conn.scalar(select(func.to_regclass("alembic_version").is_(None))):
            return None
        version: str | None = await conn.scalar(select(table("alembic_version", column("version_num"))))
        return version
