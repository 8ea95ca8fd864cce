"""Closes the streams and WebSockets of disabled users, and of API keys that were revoked or have expired."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import ARRAY, Text, any_, literal, select

from gateway.auth.authenticator import User
from gateway.auth.keys import revoked_among
from shared.background import every
from shared.db.engine import Database
from shared.db.owner_tables import users

_CHECK_SECONDS = 0.5


class Revocations:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._watched: dict[Callable[[], None], User] = {}

    @contextmanager
    def watch(self, user: User, close: Callable[[], None]) -> Iterator[None]:
        """Calls `close`, perhaps more than once, if the caller loses their access during the block."""
        self._watched[close] = user
        try:
            yield
        finally:
            del self._watched[close]

    async def run(self) -> None:
        await every(_CHECK_SECONDS, self._check)

    async def _check(self) -> None:
        if not self._watched:
            return
        user_ids = list({user.id for user in self._watched.values()})
        key_ids = {user.key_id for user in self._watched.values() if user.key_id}
        is_watched = users.c.user_id == any_(literal(user_ids, ARRAY(Text)))
        async with self._db.connection() as conn:
            disabled = set(await conn.scalars(select(users.c.user_id).where(is_watched, users.c.disabled)))
            revoked = await revoked_among(conn, key_ids) if key_ids else set()
        for close, user in self._watched.items():
            if user.id in disabled or user.key_id in revoked:
                close()
