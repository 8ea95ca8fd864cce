"""Shows the audit log to admins."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from fastapi import Query
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.paging import Cursor, Limit, Page, decode_cursor, encode_cursor
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared.db.note_tables import notes
from shared.db.rows import Row
from shared.db.tables import audit_log
from shared.owners import name_of, org_of

router = api_router("audit")

_entry = audit_log.c


@dataclass(slots=True)
class AuditEntry:
    at: datetime
    # None for a command that was run on the database.
    actor: str | None
    # Tells an operator from a member who has the same name.
    actor_org: str | None
    action: str
    target: str
    # The organisation that the act concerns.
    org: str | None


@router.get("/v1/audit")
async def list_audit(
    gateway: CurrentGateway,
    user: CurrentUser,
    org: NamedOrg = None,
    action: Annotated[str | None, Query(description="Only this action, such as `user.erase`.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[AuditEntry]:
    """Lists who did what, the newest first: in an admin's organisation, or for the operator everywhere."""
    require_admin(user, "read the audit log")
    query = select(audit_log).order_by(_entry.id.desc()).limit(limit + 1)
    if org := org_in_reach(user, org):
        query = query.where(_entry.org == org)
    if not user.operator:
        # The id of an erased organisation may since have gone to another customer.
        erased = select(func.max(_entry.id)).where(_entry.org == org, _entry.action == "org.erase")
        query = query.where(_entry.id > func.coalesce(erased.correlate(None).scalar_subquery(), 0))
    if action:
        query = query.where(_entry.action == action)
    if cursor:
        query = query.where(_entry.id < decode_cursor(cursor, int))
    async with gateway.db.connection() as conn:
        rows = list(await conn.execute(query))
        paths = await _note_paths(conn, rows)
    entries = [
        AuditEntry(
            at=row.at,
            actor=row.actor and name_of(row.actor),
            actor_org=row.actor and org_of(row.actor),
            action=row.action,
            target=paths.get(row.id, row.target),
            org=row.org,
        )
        for row in rows[:limit]
    ]
    return Page(entries, encode_cursor(rows[limit - 1].id) if len(rows) > limit else None)


async def _note_paths(conn: AsyncConnection, rows: list[Row]) -> dict[int, str]:
    """Returns the note's path by entry id, for entries about notes. A purged note gets a placeholder."""
    note_ids = {row.id: int(row.target) for row in rows if row.action.startswith("note.")}
    found = await conn.execute(select(notes.c.id, notes.c.path).where(notes.c.id.in_(note_ids.values())))
    paths = {note.id: note.path for note in found}
    return {entry: paths.get(note_id, f"purged note {note_id}") for entry, note_id in note_ids.items()}
