"""The route that takes back what a turn did to notes."""

from uuid import UUID

from prometheus_client import Counter

from gateway.routing import CurrentGateway, CurrentUser, api_router
from gateway.turn_store import own_turn
from shared.notes.changes import Undone, undo_changes
from shared.notes.tasks import wake_indexer

router = api_router("turns")

_UNDO_SECONDS = 60

_NOTES = Counter("anabranch_undone_notes", "Notes that the undo of a turn met.", ["outcome"])


@router.post("/v1/turns/{turn_id}/undo")
async def undo_turn(gateway: CurrentGateway, user: CurrentUser, turn_id: UUID) -> Undone:
    """Restore the notes that the turn has changed so far, but none that changed since. Harmless to repeat."""
    async with gateway.transfers.changes.turn(user.id), gateway.db.transaction(seconds=_UNDO_SECONDS) as conn:
        await own_turn(conn, user.id, turn_id)
        undone = await undo_changes(conn, user.id, turn_id)
    _NOTES.labels("restored").inc(len(undone.restored))
    _NOTES.labels("skipped").inc(len(undone.skipped))
    await wake_indexer(gateway.backends)
    return undone
