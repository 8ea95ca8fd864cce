"""Lists organisations, and reads and changes their settings, in the caller's transaction."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, StrictBool
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.bodies import JsonObject
from gateway.paging import Page, decode_cursor, page_of
from shared import audit
from shared.db.owner_check import admit_owner, is_known
from shared.db.owner_tables import orgs
from shared.db.rows import from_row
from shared.errors import NotFound
from shared.outbox import emit_to_members
from shared.owners import org_key
from shared.text import to_json

_ORGS = select(
    orgs.c.org.label("id"), *orgs.c["created_at", "retention_days", "public_shares", "support_access"]
)


@dataclass(slots=True)
class Org:
    id: str
    created_at: datetime
    retention_days: float | None
    public_shares: bool
    support_access: bool


class OrgChange(JsonObject):
    """A field that is left out stays as it is."""

    retention_days: Annotated[float, Field(gt=0, le=36_500, strict=True)] | None = None
    """Chats that were idle for longer are erased. Null leaves it to the deployment's setting."""
    public_shares: StrictBool = Field(default_factory=bool)
    """Whether a shared link may be for `anyone`."""
    support_access: StrictBool = Field(default_factory=bool)
    """Whether the organisation's admins may inspect any member's turn."""
    # Ignored, so that what was read can be changed and sent back.
    id: SkipJsonSchema[Any] = Field(None, exclude=True)
    created_at: SkipJsonSchema[Any] = Field(None, exclude=True)


async def list_orgs(conn: AsyncConnection, limit: int, cursor: str | None) -> Page[Org]:
    query = _ORGS.order_by(orgs.c.org).limit(limit + 1)
    if cursor:
        query = query.where(orgs.c.org > decode_cursor(cursor, str))
    return page_of([from_row(row, Org) for row in await conn.execute(query)], limit, lambda org: org.id)


async def read_org(conn: AsyncConnection, org: str) -> Org:
    if row := (await conn.execute(_ORGS.where(orgs.c.org == org))).first():
        return from_row(row, Org)
    raise NotFound("organisation")


async def change_org(conn: AsyncConnection, actor: str | None, org: str, change: OrgChange) -> Org:
    """Sets the fields that were given. An organisation that was never seen is made."""
    was_known = await is_known(conn, org_key(org))
    await admit_owner(conn, org_key(org))
    if not was_known:
        await audit.record(conn, actor, "org.create", org, org=org)
    if given := change.model_dump(exclude_unset=True):
        await conn.execute(update(orgs).where(orgs.c.org == org).values(given))
        await audit.record(conn, actor, "org.settings", f"{org} {to_json(given)}", org=org)
        await emit_to_members(conn, "account.changed", org)
    return await read_org(conn, org)
