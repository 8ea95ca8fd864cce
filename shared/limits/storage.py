"""Holds the bytes of notes and attachments to the limit `note_bytes`."""

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.limits.meters import read_meters
from shared.owners import tenant_of
from shared.text import to_json


async def check_stored_bytes(conn: AsyncConnection, owner: str, usual_quota: int) -> None:
    """Refuses if the owner or their organisation now stores too much. The caller holds the owner's lock."""
    rules = to_json({"defaults": {"note_bytes": usual_quota}})
    meters = await read_meters(conn, owner, rules, "note_bytes")
    if any(meter.whole_org for meter in meters):
        # Otherwise two members could each take the last of the room.
        await conn.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(tenant_of(owner), 0))))
        meters = await read_meters(conn, owner, rules, "note_bytes")
    for meter in meters:
        if meter.used > meter.limit:
            raise meter.refusal()
