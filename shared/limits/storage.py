"""Holds the bytes of notes and attachments against `note_bytes`."""

from dataclasses import replace

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.note_tables import note_owners
from shared.limits.accounts import Account, Allowance, meters
from shared.limits.reading import read_accounts
from shared.owners import tenant_of


async def check_stored_bytes(conn: AsyncConnection, owner: str, usual_quota: int) -> None:
    """Refuses if the owner or their organisation now stores too much. Hold the owner's lock."""
    accounts = await read_accounts(conn, owner)
    if any(account.whole_org and account.by_operator.note_bytes is not None for account in accounts):
        # Otherwise two members could each take the last of the room.
        await conn.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(tenant_of(owner), 0))))
    accounts = await with_stored_bytes(conn, owner, accounts)
    for meter in meters(accounts, Allowance(note_bytes=usual_quota), "note_bytes"):
        if meter.used > meter.limit:
            raise meter.refusal()


async def with_stored_bytes(conn: AsyncConnection, owner: str, accounts: list[Account]) -> list[Account]:
    """Fills in `note_bytes`. An organisation's is a sum over its members, made only if it has that limit."""

    async def filled(account: Account) -> Account:
        if account.whole_org and account.by_operator.note_bytes is None:
            return account
        whose = (
            note_owners.c.tenant == tenant_of(owner) if account.whole_org else note_owners.c.owner == owner
        )
        stored = await conn.scalar(select(func.sum(note_owners.c.stored_bytes)).where(whose))
        return replace(account, note_bytes=int(stored or 0))

    return [await filled(account) for account in accounts]
