"""Enforces the `note_bytes` quota on the total size of notes and attachments."""

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.limits.quotas import read_quota_usage
from shared.owners import tenant_of
from shared.text import to_json


async def check_stored_bytes(conn: AsyncConnection, owner: str, default_quota: int) -> None:
    """Raises `TooLarge` if the owner or their organisation is over quota. Needs the owner's lock held."""
    rules = to_json({"defaults": {"note_bytes": default_quota}})
    quotas = await read_quota_usage(conn, owner, rules, "note_bytes")
    if any(quota.whole_org for quota in quotas):
        # Otherwise two members could each take the last of the room.
        await conn.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(tenant_of(owner), 0))))
        quotas = await read_quota_usage(conn, owner, rules, "note_bytes")
    for quota in quotas:
        if quota.used > quota.limit:
            raise quota.api_error()
