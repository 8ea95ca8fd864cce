"""Erases all that a user has in notes."""

import httpx
import structlog
from sqlalchemy import delete

from shared.backends import Backends
from shared.db.note_tables import note_owners
from shared.errors import NotFound, Unavailable
from shared.notes.indexer_client import IndexerClient
from shared.notes.paths import COMMON
from shared.notes.writing import purge_notes

log = structlog.get_logger()


async def erase_notes(backends: Backends, http: httpx.AsyncClient, user_id: str) -> None:
    """Erases the notes and their points, and is safe to repeat. An indexer that is down drops them later."""
    if user_id == COMMON:
        raise NotFound("user")
    while True:
        async with backends.db.transaction(seconds=120) as conn:
            if not await purge_notes(conn, user_id):
                await conn.execute(delete(note_owners).where(note_owners.c.owner == user_id))
                break
    try:
        await IndexerClient(backends.settings, http).drop_now()
    except Unavailable:
        log.warning("points_left_to_the_indexer")
