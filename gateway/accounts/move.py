"""Moves a user into an organisation, in one transaction. What they already have there is kept too."""

from itertools import count
from pathlib import PurePosixPath

from sqlalchemy import delete, exists, literal, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.accounts.tables import owned_tables
from gateway.accounts.users import change_user, forget_user
from shared import audit
from shared.chat_search import queue_chats, unindex_chats
from shared.db import owner_check
from shared.db.columns import Json
from shared.db.limit_tables import allowances, spending
from shared.db.note_tables import note_owners, note_tasks, notes
from shared.db.owner_tables import orgs, users
from shared.db.tables import api_keys, chat_messages, chats, feedback, jobs, ledger, shares, turns
from shared.errors import Conflict, Invalid, NotFound
from shared.limits.spending import move_spending
from shared.notes.paths import ORG_FOLDER
from shared.notes.tasks import reindex, unindex
from shared.notes.writing import lock_owner
from shared.owners import owner_key
from shared.turns.state import IS_LIVE

_NOTES_AT_ONCE = 1000


async def move_user(conn: AsyncConnection, name: str, org: str, former_org: str | None) -> dict[str, str]:
    """Moves all the user's data. Returns the new path, by old path, of each note that was renamed."""
    old, new = owner_key(name, former_org), owner_key(name, org)
    if old == new:
        raise Invalid("invalid_org", "The user is in that organisation already.")
    await owner_check.lock_out_writers(conn, old)
    if not await conn.scalar(select(or_(*(exists().where(keys == old) for _, keys in owned_tables())))):
        raise NotFound("user" if former_org else "user outside an organisation")

    for owner in (old, new):
        await owner_check.admit_owner(conn, owner)
    await _refuse_while_busy(conn, old)
    # Where two chats have the same client id, the one that is already in the organisation keeps it.
    taken = select(chats.c.key).where(chats.c.user_id == new, chats.c.deleted_at.is_(None)).correlate(None)
    await conn.execute(update(chats).where(chats.c.user_id == old, chats.c.key.in_(taken)).values(key=None))
    # Shares with the former organisation must not become readable in the new one.
    await conn.execute(delete(shares).filter_by(user_id=old, audience="org"))
    # Nor must the turns that the user opened to the former organisation's admins, or replayed as one of them.
    own_messages = select(chat_messages.c.id).join(chats).where(chats.c.user_id == old)
    shared = update(feedback).where(feedback.c.share, feedback.c.message_id.in_(own_messages))
    await conn.execute(shared.values(share=False))
    await conn.execute(delete(jobs).filter_by(user_id=old, kind="replay"))
    # A turn that waits must not read the new organisation's notes with the former one's groups or role.
    rights = {"groups": [], "from_member": True} if former_org else {"groups": []}
    live = update(turns).where(turns.c.user_id == old, IS_LIVE)
    await conn.execute(live.values(spec=turns.c.spec.concat(literal(rights, Json))))
    renamed = await _move_notes(conn, old, new)
    # A point in the vector store names its owner, so the chats are indexed again.
    await unindex_chats(conn, select(chats.c.id).where(chats.c.user_id == old))
    await _release_limits(conn, old, new)
    moved_apart = note_owners, notes, note_tasks, ledger, spending, api_keys, users, orgs
    for table, keys in owned_tables(without=moved_apart):
        await conn.execute(update(table).where(keys == old).values({keys: new}))
    await queue_chats(conn, new)
    own_keys = update(api_keys).where(api_keys.c.user_id == old).values(user_id=new)
    if former_org:
        # Admin rights do not carry over, and past model calls stay on the former organisation's bill.
        await conn.execute(own_keys.values(admin=False))
        await audit.record(conn, None, "user.move_out", name, org=former_org)
    else:
        await conn.execute(own_keys)
        await conn.execute(update(ledger).where(ledger.c.user_id == old).values(user_id=new))
    await move_spending(conn, old, new)
    await audit.record(conn, None, "user.move_in", name, org=org)
    # Groups stay behind, since their names mean something else in another organisation.
    if await conn.scalar(select(users.c.disabled).where(users.c.user_id == old)):
        await change_user(conn, None, new, disabled=True)
    await forget_user(conn, old)
    await owner_check.end_removal(conn, old)
    return renamed


async def _refuse_while_busy(conn: AsyncConnection, owner: str) -> None:
    """Raises `Conflict` if the user has a running turn or job, and locks rows so that no turn starts."""
    # By id, which locks a chat before those of its sub-agents, as their writers do.
    await conn.execute(select(chats.c.id).filter_by(user_id=owner).order_by(chats.c.id).with_for_update())
    live = select(turns.c.status).where(turns.c.user_id == owner, turns.c.ended_at.is_(None))
    if "running" in list(await conn.scalars(live.with_for_update())):
        raise Conflict("user_busy", "The user has a turn running. Try again when it has ended.")
    if await conn.scalar(select(exists().where(jobs.c.user_id == owner, jobs.c.ended_at.is_(None)))):
        raise Conflict("user_busy", "The user has an export, import or replay under way. Try again after it.")


async def _release_limits(conn: AsyncConnection, old: str, new: str) -> None:
    """Drops the limits that an admin set for the old owner, or all its limits if the new owner has any."""
    own = allowances.c.owner == old
    if await conn.scalar(select(exists().where(allowances.c.owner == new))):
        await conn.execute(delete(allowances).where(own))
    await conn.execute(update(allowances).where(own).values(by_admin={}))


async def _move_notes(conn: AsyncConnection, old: str, new: str) -> dict[str, str]:
    for owner in sorted((old, new)):
        await lock_owner(conn, owner)
    renamed = await _rename_taken_paths(conn, old, new)
    some = select(notes.c.id).where(notes.c.owner == old).order_by(notes.c.id).limit(_NOTES_AT_ONCE)
    while note_ids := list(await conn.scalars(some.with_for_update())):
        # A point in the vector store names its owner and is immutable, so the notes are indexed again.
        await unindex(conn, note_ids)
        moved = update(notes).where(notes.c.id.in_(note_ids)).values(owner=new)
        rows = await conn.execute(moved.returning(notes.c.id, notes.c.deleted_at))
        await reindex(conn, [row.id for row in rows if row.deleted_at is None])
    gone = delete(note_owners).where(note_owners.c.owner == old).returning(note_owners.c.stored_bytes)
    total = note_owners.c.stored_bytes + await conn.scalar(gone)
    await conn.execute(update(note_owners).where(note_owners.c.owner == new).values(stored_bytes=total))
    return renamed


async def _rename_taken_paths(conn: AsyncConnection, old: str, new: str) -> dict[str, str]:
    """Renames moving notes whose path the new owner already uses, or that `@org/` would hide."""
    moving = set(await conn.scalars(select(notes.c.path).where(notes.c.owner == old)))
    there = set(await conn.scalars(select(notes.c.path).where(notes.c.owner == new)))
    taken, renamed = moving | there, {}
    for path in sorted(moving):
        if path in there or path.startswith(ORG_FOLDER):
            renamed[path] = _free_path(f"my {path}" if path.startswith(ORG_FOLDER) else path, taken)
            taken.add(renamed[path])
            await conn.execute(update(notes).filter_by(owner=old, path=path).values(path=renamed[path]))
    return renamed


def _free_path(wanted: str, taken: set[str]) -> str:
    path = PurePosixPath(wanted)
    numbered = (str(path.with_stem(f"{path.stem} ({number})")) for number in count(2))
    return wanted if wanted not in taken else next(each for each in numbered if each not in taken)
