"""Writes the audit log, which says who did what. Nothing changes or deletes an entry."""

from sqlalchemy import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.db.engine import after_commit
from shared.db.tables import audit_log
from shared.outbox import org_changed
from shared.owners import org_of


async def record(
    conn: AsyncConnection, actor: str | None, action: str, target: object, *, org: str | None = None
) -> None:
    """Adds an entry. Call it in the transaction of the act, so that both happen or neither does.

    `actor` is the caller's `User.id`, or None for a command that was run on the database. `action` is a fixed
    `thing.verb`, such as `key.create`. `target` is an id or a name: never an owner key, and never a user's
    text, since entries outlive every erasure. The admins of the actor's organisation see the entry; where an
    operator or a command acts on an organisation, name that as `org`. Their feeds get `org.changed`.
    """
    org = org or org_of(actor or "")
    entry = insert(audit_log).values(actor=actor, action=action, target=str(target), org=org)
    await conn.execute(entry.add_cte(org_changed(org, action).cte()))
    after_commit(conn, metrics.AUDITED.labels(action).inc)
