"""Reads the results, waiting calls and decisions of the turns behind a page of messages."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

import msgspec
from sqlalchemy import ARRAY, Uuid, any_, bindparam, func, literal_column, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import TurnResult
from shared.chats.views import WaitingCall
from shared.db.columns import Json
from shared.db.rows import from_row
from shared.db.tables import call_states, turns
from shared.turns.calls import Decision

_IDS = any_(bindparam("ids", type_=ARRAY(Uuid)))
_TURNS = select(
    *turns.c["id", "result", "status_since"],
    turns.c.spec["agent"].astext.label("agent"),
    turns.c.spec["model"].astext.label("model"),
    func.coalesce(turns.c.waiting_for, func.jsonb_build_array()).label("waiting_for"),
    func.jsonb_path_query_array(turns.c.spec, literal_column("'$.tools[*].name'"), type_=Json).label(
        "client_tools"
    ),
).where(turns.c.id == _IDS)
_DECISIONS = select(*call_states.c["turn_id", "call_id", "decision"]).where(call_states.c.turn_id == _IDS)


@dataclass(slots=True, kw_only=True)
class TurnRecord:
    id: UUID
    agent: str
    model: str
    result: TurnResult | None
    status_since: datetime
    waiting_for: list[WaitingCall]
    # The names of the tools that its client runs.
    client_tools: list[str]
    # The approvals, denials and client's results so far, by call id.
    decisions: dict[str, Decision] = field(default_factory=dict)


async def read_turn_records(conn: AsyncConnection, turn_ids: Collection[UUID]) -> dict[UUID, TurnRecord]:
    """Returns a record for each of these turns. The caller has checked that they are the user's."""
    ids = {"ids": list(turn_ids)}
    records = {row.id: from_row(row, TurnRecord) for row in await conn.execute(_TURNS, ids)}
    for row in await conn.execute(_DECISIONS, ids):
        if row.decision and row.turn_id in records:
            records[row.turn_id].decisions[row.call_id] = msgspec.convert(row.decision, Decision)
    return records
