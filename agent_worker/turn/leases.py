"""Taking, keeping and giving back turns. Leases go by the database's clock."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row
from shared.turns.sweep import IS_SUSPECT

_CLAIM = text(f"""
    UPDATE turns t SET status = 'running', attempt = attempt + 1,
        lease_until = now() + make_interval(secs => :lease_seconds)
    FROM chats c
    WHERE t.id = :id AND t.status = 'queued' AND c.id = t.chat_id AND ({IS_SUSPECT}) = :suspect
    RETURNING t.id, t.attempt, t.user_id, t.chat_id, c.uid AS chat_uid, t.session_id, t.model, t.params,
        t.request_id, t.created_at, c.timezone, t.abort_requested_at IS NOT NULL AS abort_requested,
        date_part('epoch', now() - t.created_at) AS age_seconds,
        date_part('epoch', now() - t.queued_at) AS queued_seconds,
        (SELECT content FROM chat_messages WHERE chat_id = c.id AND parent_id IS NULL) AS system,
        (SELECT uid FROM chat_messages WHERE id = t.question_id) AS question_uid,
        1 + (
            SELECT count(*) FROM chat_messages
            WHERE parent_id = t.question_id AND role = 'assistant' AND turn_id IS DISTINCT FROM t.id
                AND deleted_at IS NULL
        ) AS version
""")
# A lease that has run out still renews while its attempt stands. A fresh one is left alone, to spare writes.
_RENEW = text("""
    WITH held AS (
        SELECT * FROM unnest(CAST(:ids AS uuid[]), CAST(:attempts AS int[])) AS held (id, attempt)
    ), renewed AS (
        UPDATE turns SET lease_until = now() + make_interval(secs => :lease_seconds)
        WHERE id = ANY (ARRAY(
            SELECT t.id FROM held JOIN turns t USING (id, attempt)
            WHERE t.lease_until < now() + make_interval(secs => :lease_seconds) * 0.8
            FOR NO KEY UPDATE OF t SKIP LOCKED
        ))
    )
    SELECT held.id, held.attempt, t.id IS NULL AS lost
    FROM held LEFT JOIN turns t ON (t.id, t.attempt, t.status) = (held.id, held.attempt, 'running')
    WHERE t.id IS NULL OR t.abort_requested_at IS NOT NULL
""")
_HAND_OVER = text("""
    UPDATE turns SET status = 'queued', queued_at = now(), lease_until = NULL
    WHERE id = :id AND attempt = :attempt AND status = 'running'
""")
_OVERLOOKED = text(f"""
    SELECT id FROM turns
    WHERE status = 'queued' AND ({IS_SUSPECT}) = :suspect AND (:suspect OR queued_at < now() - interval '1 s')
    ORDER BY created_at LIMIT :count
""")


class Stop(Enum):
    """Why an attempt stops early."""

    ABORT = auto()
    TIMEOUT = auto()
    HANDOVER = auto()
    FENCED = auto()


@dataclass(slots=True)
class Claim:
    id: UUID
    attempt: int
    user_id: str
    chat_id: int
    chat_uid: UUID
    session_id: UUID
    model: str
    params: dict[str, Any]
    request_id: str | None
    created_at: datetime
    timezone: str
    abort_requested: bool
    age_seconds: float
    queued_seconds: float
    system: str
    question_uid: UUID
    version: int


async def claim_turn(
    conn: AsyncConnection, turn_id: UUID, lease_seconds: float, *, suspect: bool
) -> Claim | None:
    values = {"id": turn_id, "lease_seconds": lease_seconds, "suspect": suspect}
    row = (await conn.execute(_CLAIM, values)).first()
    return from_row(row, Claim) if row else None


async def renew(
    conn: AsyncConnection, claims: list[Claim], lease_seconds: float
) -> dict[tuple[UUID, int], Stop]:
    """Gives the attempts that must stop, by turn and attempt number."""
    values = {
        "ids": [claim.id for claim in claims],
        "attempts": [claim.attempt for claim in claims],
        "lease_seconds": lease_seconds,
    }
    stopping = (await conn.execute(_RENEW, values)).all()
    return {(row.id, row.attempt): Stop.FENCED if row.lost else Stop.ABORT for row in stopping}


async def hand_over(conn: AsyncConnection, claim: Claim) -> None:
    await conn.execute(_HAND_OVER, {"id": claim.id, "attempt": claim.attempt})


async def overlooked_turns(conn: AsyncConnection, count: int, *, suspect: bool) -> list[UUID]:
    """Queued turns whose job was lost, or never sent because Redis was away; or else the suspects."""
    return list(await conn.scalars(_OVERLOOKED, {"count": count, "suspect": suspect}))
