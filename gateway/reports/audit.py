"""Shows the audit log to admins."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Annotated

from fastapi import Query, Request, Response
from sqlalchemy import BigInteger, case, cast, func, select

from gateway.paging import Cursor, Limit, Page, decode_cursor, page_of
from gateway.reports.spreadsheets import ALSO_CSV, MAX_ROWS, Format, csv_file
from gateway.reports.usage import Moment
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared.db.note_tables import notes
from shared.db.owner_columns import name_in, org_in
from shared.db.rows import from_row
from shared.db.tables import audit_log

router = api_router("audit")

_entry = audit_log.c
# An entry about a note holds the note's id, and is shown with its path.
_NOTE_ID = case((_entry.action.startswith("note."), cast(_entry.target, BigInteger)))
_NOTE_PATH = select(notes.c.path).where(notes.c.id == _NOTE_ID).scalar_subquery()
_ENTRIES = select(
    _entry.id,
    _entry.at,
    name_in(_entry.actor).label("actor"),
    org_in(_entry.actor).label("actor_org"),
    _entry.action,
    case(
        (_NOTE_ID.is_(None), _entry.target), else_=func.coalesce(_NOTE_PATH, "purged note " + _entry.target)
    ).label("target"),
    _entry.org,
).order_by(_entry.id.desc())


@dataclass(slots=True)
class AuditEntry:
    at: datetime
    actor: str | None
    """Null for a command that was run on the database."""
    actor_org: str | None
    """Tells an operator from a member who has the same name."""
    action: str
    target: str
    org: str | None
    """The organisation that the act concerns."""


@router.get("/v1/audit", response_model=Page[AuditEntry], responses=ALSO_CSV)
async def list_audit(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    org: NamedOrg = None,
    action: Annotated[str | None, Query(description="Only this action, such as `user.erase`.")] = None,
    since: Moment | None = None,
    until: Moment | None = None,
    format: Format = "json",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[AuditEntry] | Response:
    """Lists who did what, the newest first: in an admin's organisation, or for the operator everywhere.

    An entry is written in the same transaction as its act, so an act that cannot be recorded does not happen.
    No route changes or deletes an entry. Entries hold ids and users' names, also of erased users, and no text
    from a chat or a note. `actor` is null for a command, and `actor_org` is null for the operator.

    | `action` | `target` |
    |---|---|
    | `key.create`, `key.create_admin`, `key.revoke` | The key's id and its user |
    | `user.disable`, `user.enable`, `user.move_in`, `user.move_out` | The user |
    | `user.erase`, `org.erase` | The user or the organisation. It is recorded as the erasure begins |
    | `org.create` | The organisation |
    | `org.limits`, `org.settings`, `user.limits`, `user.groups` | Whose they are, and the new values |
    | `agent.draft`, `agent.publish`, `agent.delete` | The agent |
    | `model.set`, `model.delete` | The model's name and, when it is set, its URL |
    | `retention.erase` | The user, and the number of chats |
    | `note.write`, `note.readers`, `note.delete`, `note.restore` | The path of a shared note |
    | `note.purge` | The note's number, which replaces its path in earlier entries too |
    | `webhook.retry` | The delivery's id, or the webhook's name |
    | `share.create`, `share.revoke` | The share's id |
    | `export.create`, `import.create`, `replay.create`, `replay.download` | The job's id |
    | `turn.inspect` | The turn's id |
    | `call.approve`, `call.deny` | The turn's id and the tool's name |
    """
    require_admin(user, "read the audit log")
    query = _ENTRIES.limit(1 + (MAX_ROWS if format == "csv" else limit))
    if org := org_in_reach(user, org):
        query = query.where(_entry.org == org)
    if not user.operator:
        # The id of an erased organisation may since have gone to another customer.
        erased = select(func.max(_entry.id)).where(_entry.org == org, _entry.action == "org.erase")
        query = query.where(_entry.id > func.coalesce(erased.correlate(None).scalar_subquery(), 0))
    if action:
        query = query.where(_entry.action == action)
    if since:
        query = query.where(_entry.at >= since)
    if until:
        query = query.where(_entry.at < until)
    if cursor:
        query = query.where(_entry.id < decode_cursor(cursor, int))
    async with gateway.fair_share.connection(request, user.id) as conn:
        found = await conn.execute(query)
    if format == "csv":
        return await csv_file("audit", [field.name for field in fields(AuditEntry)], found.mappings().all())
    page = page_of(list(found), limit, lambda row: row.id)
    return Page([from_row(row, AuditEntry) for row in page.items], page.next_cursor)
