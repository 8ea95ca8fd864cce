"""Lists users, disables them and sets their groups. Each function runs in its caller's transaction."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.paging import Page, decode_cursor, page_of
from gateway.schedules.pausing import USER_DISABLED
from shared import audit
from shared.db.owner_check import admit_owner
from shared.db.owner_columns import name_in
from shared.db.owner_tables import users
from shared.db.rows import from_row
from shared.db.schedule_tables import schedules
from shared.db.tables import jobs, turns
from shared.errors import Conflict, Invalid
from shared.outbox import emit, org_changed
from shared.owners import MAX_NAME, is_name, owner_key
from shared.schedule_pauses import pause
from shared.text import to_json
from shared.turns.state import IS_LIVE, lock_live_turn, request_abort

_NAME = name_in(users.c.user_id)
_MEMBERS = select(_NAME.label("id"), *users.c["org", "disabled", "groups", "last_seen_at"])


@dataclass(slots=True)
class Member:
    id: str
    org: str | None
    disabled: bool
    groups: list[str]
    """Those that an admin has set. The user's JWT may name more."""
    last_seen_at: datetime | None
    """It may be up to five minutes behind. Null if they have made no request."""


async def list_users(
    conn: AsyncConnection, org: str | None, part_of_name: str | None, limit: int, cursor: str | None
) -> Page[Member]:
    """Lists an organisation's users in the order of their ids, or everyone if `org` is None."""
    query = _MEMBERS.order_by(users.c.user_id).limit(limit + 1)
    if org:
        query = query.where(users.c.org == org)
    if part_of_name:
        query = query.where(_NAME.icontains(part_of_name, autoescape=True))
    if cursor:
        query = query.where(users.c.user_id > owner_key(*decode_cursor(cursor, tuple[str, str | None])))
    found = [from_row(row, Member) for row in await conn.execute(query)]
    return page_of(found, limit, lambda member: (member.id, member.org))


async def change_user(
    conn: AsyncConnection,
    actor: str | None,
    user_id: str,
    *,
    disabled: bool | None = None,
    groups: list[str] | None = None,
) -> Member:
    """Changes what is given, and audits what differs. A user who was never seen is added."""
    if disabled and actor == user_id:
        raise Conflict("own_account", "You cannot disable yourself. Ask another admin.")
    if not all(map(is_name, groups or ())):
        raise Invalid("invalid_group", f"A group's name is text of 1 to {MAX_NAME} characters.")
    await admit_owner(conn, user_id)
    own = users.c.user_id == user_id
    member = from_row((await conn.execute(_MEMBERS.where(own).with_for_update())).one(), Member)
    if member.last_seen_at is None:
        # They may have been added just now, which the audit log does not record.
        await conn.execute(org_changed(member.org, "user.add"))
    if groups is not None and (groups := sorted(set(groups))) != member.groups:
        member.groups = groups
        await audit.record(conn, actor, "user.groups", f"{member.id} {to_json(groups)}", org=member.org)
        await emit(conn, "account.changed", user_id)
    if disabled is not None and disabled != member.disabled:
        member.disabled = disabled
        action = "user.disable" if disabled else "user.enable"
        await audit.record(conn, actor, action, member.id, org=member.org)
        if disabled:
            await _abort_turns(conn, user_id)
            # A replay would go on calling models and tools in their name.
            await conn.execute(delete(jobs).filter_by(user_id=user_id, kind="replay", ended_at=None))
            await pause(conn, schedules.c.user_id == user_id, USER_DISABLED)
        elif member.last_seen_at is None:
            # The row may have outlived an erasure, and the owner check refuses work that is older than that.
            await conn.execute(update(users).where(own).values(created_at=func.now()))
    await conn.execute(update(users).where(own).values(disabled=member.disabled, groups=member.groups))
    return member


async def forget_user(conn: AsyncConnection, user_id: str) -> None:
    """Deletes the row of a user who is erased or moved. A disabled user keeps one that says only that."""
    own = users.c.user_id == user_id
    await conn.execute(delete(users).where(own, ~users.c.disabled))
    await conn.execute(update(users).where(own).values(groups=[], last_seen_at=None))


async def _abort_turns(conn: AsyncConnection, user_id: str) -> None:
    """Marks a user's live turns as aborted. Their workers, or else the sweep, then end them."""
    live = select(turns.c.id).where(turns.c.user_id == user_id, IS_LIVE).order_by(turns.c.chat_id)
    for turn_id in (await conn.scalars(live)).all():
        # This locks the chat first. Without that, a sub-agent that ends and queues its parent could deadlock.
        await lock_live_turn(conn, turn_id)
        await request_abort(conn, turn_id)
