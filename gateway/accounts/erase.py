"""Erases a user or an organisation. The ledger keeps their counts, and the audit log keeps its entries.

An erasure is many transactions, and is safe to repeat. The first one stops new writes for the owner and
writes the audit entry, so an erasure that breaks off is on record too.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import accumulate

import structlog
from sqlalchemy import ColumnElement, Executable, Table, delete, func, literal, select, union, update

from gateway.accounts.tables import owned_tables
from gateway.accounts.users import forget_user
from gateway.state import Gateway
from shared import audit
from shared.attachments import erase_attachments
from shared.chat_erasure import chats_at_rest, erase_locked_chats
from shared.db import owner_check
from shared.db.attachment_tables import attachments
from shared.db.limit_tables import spending
from shared.db.note_tables import note_owners, note_tasks, notes
from shared.db.owner_columns import in_org, key_column
from shared.db.owner_tables import users
from shared.db.tables import api_keys, chat_messages, chats, jobs, ledger, turns
from shared.errors import NotFound, Unavailable
from shared.notes.indexer_client import IndexerClient
from shared.notes.paths import COMMON
from shared.notes.writing import purge_notes
from shared.outbox import org_changed
from shared.owners import name_of, org_key, org_of
from shared.turns.abort import abort_turn

log = structlog.get_logger()

_OWNERS_AT_ONCE = 100
_CHATS_AT_ONCE = 100
_MESSAGES_AT_ONCE = 10_000
_STEP_SECONDS = 120


async def erase_user(gateway: Gateway, actor: str, user_id: str) -> None:
    async with _erasure(gateway, user_id, actor, "user.erase"):
        await _erase_owners(gateway, [user_id])
        async with gateway.db.transaction() as conn:
            await forget_user(conn, user_id)


async def erase_org(gateway: Gateway, actor: str, org: str) -> None:
    async with _erasure(gateway, org_key(org), actor, "org.erase"):
        in_each = (select(keys).where(in_org(table, org)) for table, keys in owned_tables(without=(ledger,)))
        async with gateway.db.connection(seconds=_STEP_SECONDS) as conn:
            owners = list(await conn.scalars(union(*in_each)))
        for start in range(0, len(owners), _OWNERS_AT_ONCE):
            await _erase_owners(gateway, owners[start : start + _OWNERS_AT_ONCE])
        await _execute(gateway, delete(users).where(users.c.org == org))


@asynccontextmanager
async def _erasure(gateway: Gateway, owner: str, actor: str, action: str) -> AsyncIterator[None]:
    """Aborts an owner's turns and revokes their keys before the block, and anonymises their usage after it.

    New rows for the owner are rejected throughout, and if the block fails, until a retry succeeds.
    """
    name, org = name_of(owner), org_of(owner)

    def owned(table: Table) -> ColumnElement[bool]:
        return in_org(table, org) if org and not name else literal(owner) == key_column(table)

    async with gateway.db.transaction(seconds=_STEP_SECONDS) as conn:
        if not (await owner_check.is_known(conn, owner) or await owner_check.was_removed(conn, owner)):
            raise NotFound("user" if name else "organisation")
        await owner_check.begin_removal(conn, owner)
        await audit.record(conn, actor, action, name or org, org=org)
    with owner_check.unchecked():
        async with gateway.db.connection() as conn:
            live = list(
                await conn.scalars(select(turns.c.id).where(owned(turns), turns.c.ended_at.is_(None)))
            )
        # Before the keys are revoked, so that the streams end with `aborted` instead of breaking.
        for turn_id in live:
            await abort_turn(gateway.backends, turn_id)
        await _execute(gateway, delete(api_keys).where(owned(api_keys)))
        yield
        # An erased member's model calls stay on the organisation's bill.
        payer = org_key(org) if org and name else None
        await _execute(gateway, update(ledger).where(owned(ledger)).values(user_id=payer))
        # Last, since a model call that ends while its ledger row has an owner would recreate a counter.
        await _execute(gateway, delete(spending).where(owned(spending)))
    async with gateway.db.connection() as conn:
        await owner_check.end_removal(conn, owner)
        # The audit entry's event came before anything was gone.
        await conn.execute(org_changed(org, action))


async def _erase_owners(gateway: Gateway, owners: Sequence[str]) -> None:
    if COMMON in owners:
        raise NotFound("user")
    # An import would go on adding chats for as long as its job is there.
    await _execute(gateway, delete(jobs).where(jobs.c.user_id.in_(owners)))
    # Chats also have data in Redis, and notes in the vector store. Other rows need only be deleted.
    while some := await _some_chats(gateway, owners):
        async with chats_at_rest(gateway.backends, chats.c.id.in_(some)) as (conn, chat_ids):
            await erase_locked_chats(conn, chat_ids)
    with_files = union(
        select(attachments.c.user_id).where(attachments.c.user_id.in_(owners)),
        select(note_owners.c.owner).where(note_owners.c.owner.in_(owners)),
    )
    async with gateway.db.connection() as conn:
        keepers = list(await conn.scalars(with_files))
    for owner in keepers:
        await erase_attachments(gateway.db, owner)
        await _erase_notes(gateway, owner)
    await _drop_points(gateway)
    async with gateway.db.transaction(seconds=_STEP_SECONDS) as conn:
        for table, keys in owned_tables(
            without=(ledger, chats, turns, note_owners, notes, note_tasks, users)
        ):
            await conn.execute(delete(table).where(keys.in_(owners)))


async def _erase_notes(gateway: Gateway, owner: str) -> None:
    while True:
        async with gateway.db.transaction(seconds=_STEP_SECONDS) as conn:
            if not await purge_notes(conn, owner):
                await conn.execute(delete(note_owners).where(note_owners.c.owner == owner))
                return


async def _drop_points(gateway: Gateway) -> None:
    """Has the indexer drop the vectors of what was erased. If it is down, it drops them later."""
    try:
        await IndexerClient(gateway.settings, gateway.http).drop_now()
    except Unavailable:
        log.warning("points_left_to_the_indexer")


async def _some_chats(gateway: Gateway, owners: Sequence[str]) -> list[int]:
    """Returns as many of the owners' chats as one transaction should erase, sub-agents' chats aside."""
    size = select(func.count()).where(chat_messages.c.chat_id == chats.c.id).scalar_subquery()
    owned = select(chats.c.id, size).where(chats.c.user_id.in_(owners), chats.c.parent_id.is_(None))
    async with gateway.db.connection(seconds=_STEP_SECONDS) as conn:
        rows = (await conn.execute(owned.limit(_CHATS_AT_ONCE))).all()
    before = accumulate((messages for _, messages in rows), initial=0)
    return [row.id for row, messages in zip(rows, before, strict=False) if messages < _MESSAGES_AT_ONCE]


async def _execute(gateway: Gateway, statement: Executable) -> None:
    async with gateway.db.connection(seconds=_STEP_SECONDS) as conn:
        await conn.execute(statement)
