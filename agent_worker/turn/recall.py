"""Reads a history from the tree: as much of the path as the budget holds, and a summary for the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from sqlalchemy import BigInteger, any_, func, literal, select, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.history import Exchange, History, count_tokens
from agent_worker.agent.memory import RECENT_SHARE, SUMMARY_REACH, budget_for
from agent_worker.agent.prompts import effects_line, recap
from agent_worker.model.protocol import Entry, Model
from agent_worker.tools.tool import Effect, Tool
from agent_worker.turn.leases import Claim
from shared.db.rows import Row, from_row
from shared.db.tables import summaries
from shared.messages import ToolCall
from shared.settings.base import MIB

_BYTES_PER_TOKEN = 4

# A question bears no flag, since its answers share it: it is forgotten with the answer that is on the path.
# The walk ends once it has passed a summary and `enough_bytes` or, with no summary, more than
# could be summarised now. No one message counts for more than a part of that, since it would be cut.
# The calls of rolled-back answers come from every branch, since their effects know no branches.
_PATH = text("""
    WITH RECURSIVE path AS (
        SELECT id, parent_id, CAST(NULL AS text) AS summary, false AS forced, false AS summarised,
            false AS forgotten, false AS rolled_back, CAST(0 AS bigint) AS size
        FROM chat_messages WHERE id = (SELECT leaf_id FROM chats WHERE id = :chat_id)
        UNION ALL
        SELECT m.id, m.parent_id, s.content, s.forced_by <> '', path.summarised OR s.content IS NOT NULL,
            m.forgotten, m.rolled_back,
            path.size + CASE
                WHEN m.forgotten OR m.turn_id = :turn_id THEN 0 ELSE least(m.size, :max_bytes / 64)
            END
        FROM path, LATERAL (
            SELECT id, parent_id, role, turn_id, rolled_back, 16 + octet_length(content) AS size,
                rolled_back OR (role = 'user' AND path.rolled_back) AS forgotten
            FROM chat_messages WHERE id = path.parent_id LIMIT 1
        ) m LEFT JOIN LATERAL (
            SELECT content, forced_by FROM summaries
            WHERE message_id = m.id AND budget = :summary_budget AND forced_by IN ('', :model)
            ORDER BY forced_by DESC LIMIT 1
        ) s ON true
        WHERE (path.size < :max_bytes AND NOT (path.summarised AND path.size > :enough_bytes))
            OR m.role = 'user'
    )
    SELECT path.summary, path.forced, false AS rolled_back, m.* FROM path, LATERAL (
        SELECT id, role, content, tool_calls, tool_call_id, metadata @> '{"is_error": true}' AS is_error,
            sources, provider_state, CASE WHEN :with_reasoning THEN reasoning END AS reasoning
        FROM chat_messages WHERE id = path.id LIMIT 1
    ) m
    WHERE NOT path.forgotten
    UNION ALL
    SELECT NULL, NULL, true, id, role, '', tool_calls, tool_call_id, metadata @> '{"is_error": true}',
        '[]', NULL, NULL
    FROM chat_messages
    WHERE chat_id = :chat_id AND id > (SELECT min(id) FROM path) AND rolled_back AND deleted_at IS NULL
    ORDER BY id
""")


@dataclass(slots=True)
class _Start:
    """A place where a history may begin, with the summary of the exchanges before it. The root needs none."""

    place: int
    summary: str | None
    forced: bool


async def recall(
    conn: AsyncConnection,
    claim: Claim,
    system: str,
    model: Model,
    tools: Mapping[str, Tool],
    *,
    budget: int,
    summary_budget: int,
) -> History:
    max_bytes = min(SUMMARY_REACH * model.settings.context_window * _BYTES_PER_TOKEN, 64 * MIB)
    values = {
        "chat_id": claim.chat_id,
        "turn_id": claim.id,
        "model": model.name,
        "summary_budget": summary_budget,
        "max_bytes": max_bytes,
        "with_reasoning": model.takes_reasoning,
    }
    # The short walk nearly always finds a start.
    for enough_bytes in (budget * _BYTES_PER_TOKEN, max_bytes):
        rows = await conn.execute(_PATH, values | {"enough_bytes": enough_bytes})
        past, current, starts = _read(rows.all(), tools)
        question = count_tokens(entry for entry in current if entry.role == "user")
        tokens_from = list(accumulate((each.tokens for each in reversed(past)), initial=question))[::-1]
        # A summary made on a longer branch may cover more of this one than it has to.
        starts = [
            start
            for start in starts
            if start.forced or start.place == 0 or tokens_from[start.place - 1] > budget * RECENT_SHARE
        ]
        if starts:
            break
    for start in starts:
        if count_tokens(recap(start.summary)) + tokens_from[start.place] <= budget:
            return History(system, start.summary, past[start.place :], current)

    # Nothing fits, so the turn will begin by making a summary.
    window = budget_for(model.settings, None)
    sizes = accumulate(min(each.tokens, window) for each in reversed(past))
    reach = sum(size > SUMMARY_REACH * window for size in sizes)
    if starts and starts[-1].place >= reach:
        return History(system, starts[-1].summary, past[starts[-1].place :], current)
    # Only what the new summary is sure to cover, or it would carry later messages into other branches.
    older = [each for place, each in enumerate(past) if tokens_from[place] - question > budget]
    return History(system, None, [*await _stand_in(conn, older, reach), *past[reach:]], current)


def _read(rows: Sequence[Row], tools: Mapping[str, Tool]) -> tuple[list[Exchange], list[Entry], list[_Start]]:
    """Gives the past exchanges, the present one, and the possible starts, oldest first."""
    past: list[Exchange] = []
    current: list[Entry] = []
    starts: list[_Start] = []
    rolled_back: list[Entry] = []
    for row in rows:
        if row.rolled_back:
            rolled_back.append(from_row(row, Entry))
        # The walk may have ended within an exchange, whose remains are left out.
        elif current or row.role == "user":
            current.append(from_row(row, Entry))
            if row.role == "assistant" and not row.tool_calls:
                past.append(Exchange([*_told_of(rolled_back, tools), *current], last_message=row.id))
                current, rolled_back = [], []
        if row.forced:
            # This model's provider has refused anything longer.
            starts.clear()
        if row.summary or row.role == "system":
            starts.append(_Start(len(past), row.summary, bool(row.forced)))
    return past, [*_told_of(rolled_back, tools), *current], starts


def _told_of(rolled_back: list[Entry], tools: Mapping[str, Tool]) -> list[Entry]:
    """The line that tells of these messages' writes and outside calls, if they made any."""
    calls: dict[str, ToolCall] = {}
    effects = []
    for entry in rolled_back:
        calls.update({call.id: call for call in entry.tool_calls or ()})
        if call := calls.get(entry.tool_call_id or ""):
            # A tool that is no longer on offer may have been of any kind.
            effect = tools[call.function].effect if call.function in tools else Effect.OUTSIDE
            # A write commits with its result, but an outside call may work and still end in an error.
            if effect is Effect.OUTSIDE or (effect is Effect.WRITE and not entry.is_error):
                effects.append((call, not entry.is_error))
    return [effects_line(effects)] if effects else []


async def _stand_in(conn: AsyncConnection, past: list[Exchange], reach: int) -> list[Exchange]:
    """For the exchanges that are out of reach, a summary made for any budget is better than nothing."""
    if not past:
        return []
    ids = literal([each.last_message for each in past], ARRAY(BigInteger))
    distance = summaries.c.message_id - past[max(reach - 1, 0)].last_message
    nearest = await conn.execute(
        select(summaries.c.content, summaries.c.message_id)
        .where(summaries.c.message_id == any_(ids))
        .order_by(distance < 0, func.abs(distance), summaries.c.budget.desc())
        .limit(1)
    )
    return [Exchange(recap(row.content), last_message=row.message_id) for row in nearest]
