"""Prepares the database for `anabranch dev`: runs migrations and creates an API key."""

import asyncio
from pathlib import Path

from sqlalchemy.ext.asyncio import AsyncConnection

from anabranch.database import in_transaction
from anabranch.local.folders import write_private
from gateway.auth.keys import create_key, find_key
from shared.db.migrate import migrate
from shared.settings import Settings

_USER = "dev"


def prepare(settings: Settings, key_file: Path) -> str:
    """Migrates the database and returns an API key. The key is reused so that browsers stay signed in."""
    kept = key_file.read_text() if key_file.exists() else ""

    async def working_key(conn: AsyncConnection) -> str:
        return kept if await find_key(conn, kept) else await create_key(conn, _USER, admin=True)

    asyncio.run(migrate(settings.database_url))
    write_private(key_file, key := in_transaction(settings, working_key))
    return key
