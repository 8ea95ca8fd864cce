"""Erases all that a user has in notes."""

import httpx
import structlog
from sqlalchemy import text

from shared.backends import Backends
from shared.errors import NotFound, Unavailable
from shared.notes.indexer_client import IndexerClient
from shared.notes.paths import COMMON
from shared.notes.writing import lock_owner, purge_locked_notes

log = structlog.get_logger()

_LOCK_BATCH = text("SELECT id FROM notes WHERE owner = :owner ORDER BY id LIMIT 200 FOR NO KEY UPDATE")
_FORGET = text("DELETE FROM note_owners WHERE owner = :owner")


async def erase_notes(backends: Backends, http: httpx.AsyncClient, user_id: str) -> None:
    """Safe to repeat. The tasks that drop the points are stored, so an indexer that is down does it later."""
    if user_id == COMMON:
        raise NotFound("user")
    while True:
        async with backends.db.transaction(seconds=120) as conn:
            await lock_owner(conn, user_id)
            note_ids = list(await conn.scalars(_LOCK_BATCH, {"owner": user_id}))
            if not note_ids:
                await conn.execute(_FORGET, {"owner": user_id})
                break
            await purge_locked_notes(conn, user_id, note_ids)
    try:
        await IndexerClient(backends.settings, http).drop_now()
    except Unavailable:
        log.warning("points_left_to_the_indexer")
