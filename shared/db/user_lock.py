"""A Postgres advisory lock for each user, which serialises checks of limits and keys across gateways."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import BigInteger, func, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import Database


def user_lock(user_id: str) -> int:
    """Returns the key of the user's advisory lock."""
    return int.from_bytes(hashlib.sha256(user_id.encode()).digest()[:7])


@asynccontextmanager
async def user_transaction(db: Database, user_id: str) -> AsyncIterator[AsyncConnection]:
    """Begins a transaction that holds the user's lock."""
    async with db.transaction() as conn:
        await conn.execute(select(func.pg_advisory_xact_lock(literal(user_lock(user_id), BigInteger))))
        yield conn
