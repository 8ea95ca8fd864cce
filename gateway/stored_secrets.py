"""Keeps the secrets that all gateways share in Postgres."""

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import Database
from shared.db.tables import secrets


async def stored_secret(db: Database, name: str, if_missing: str) -> str:
    """Returns the secret with this name. The first gateway that asks for it stores `if_missing`."""
    async with db.connection() as conn:
        await conn.execute(insert(secrets).values(name=name, value=if_missing).on_conflict_do_nothing())
        stored: str = (await conn.execute(select(secrets.c.value).filter_by(name=name))).scalar_one()
    return stored
