"""Sends a replay's file, which is made of its cases as it is downloaded."""

from collections.abc import AsyncIterator
from uuid import UUID

from fastapi.responses import StreamingResponse
from sqlalchemy import select

from gateway.auth.authenticator import User
from gateway.routing import require_admin
from shared import audit
from shared.db.engine import Database
from shared.db.support_tables import replay_cases
from shared.db.tables import turns
from shared.turns.support_access import is_open_to

REPLAY_MEDIA_TYPE = "application/jsonl"
_LINES_AT_ONCE = 20


async def replay_file(db: Database, user: User, job_id: UUID, org: str | None) -> StreamingResponse:
    """Leaves out the turns that have since been deleted, or are no longer open to this admin."""
    require_admin(user, "read a replay")
    case = replay_cases.c
    query = select(case.position, case.line).join_from(replay_cases, turns)
    query = query.where(case.job_id == job_id, case.line.is_not(None), is_open_to(user.id, org))
    query = query.order_by(case.position).limit(_LINES_AT_ONCE)
    async with db.transaction() as conn:
        await audit.record(conn, user.id, "replay.download", job_id, org=org)

    async def lines() -> AsyncIterator[str]:
        after = -1
        while True:
            async with db.connection() as conn:
                rows = (await conn.execute(query.where(case.position > after))).all()
            if not rows:
                return
            yield "".join(f"{row.line}\n" for row in rows)
            after = rows[-1].position

    headers = {
        "Content-Disposition": f'attachment; filename="replay-{job_id}.jsonl"',
        "Cache-Control": "no-store",
    }
    return StreamingResponse(lines(), media_type=REPLAY_MEDIA_TYPE, headers=headers)
