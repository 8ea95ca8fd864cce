"""Reads a history from the tree: up from the leaf, as far as the nearest summary."""

from itertools import dropwhile

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.history import Exchange, History
from agent_worker.agent.memory import MAX_SUMMARY_CALLS
from agent_worker.model.protocol import Entry, Model
from agent_worker.turn.leases import Claim
from shared.db.rows import from_row
from shared.settings.base import MIB

_BYTES_PER_TOKEN = 4

# A question bears no flag, since its answers share it: it is forgotten with the answer that is on the path.
# `size` ends the walk where a history that was never summarised is longer than could be summarised now.
# No one message counts for more than a part of that, since it would be cut.
_PATH = text("""
    WITH RECURSIVE path AS (
        SELECT id, parent_id, CAST(NULL AS text) AS summary, false AS forgotten, false AS rolled_back,
            CAST(0 AS bigint) AS size
        FROM chat_messages WHERE id = (SELECT leaf_id FROM chats WHERE id = :chat_id)
        UNION ALL
        SELECT m.id, m.parent_id, (SELECT content FROM summaries WHERE message_id = m.id), m.forgotten,
            m.rolled_back, path.size + CASE WHEN m.forgotten THEN 0 ELSE least(m.size, :max_bytes / 64) END
        FROM path, LATERAL (
            SELECT id, parent_id, role, turn_id, rolled_back, 16 + octet_length(content) AS size,
                rolled_back OR (role = 'user' AND path.rolled_back) AS forgotten
            FROM chat_messages WHERE id = path.parent_id LIMIT 1
        ) m
        WHERE path.summary IS NULL AND (path.size < :max_bytes OR m.role = 'user' OR m.turn_id = :turn_id)
    )
    SELECT path.summary, m.* FROM path, LATERAL (
        SELECT id, role, content, tool_calls, tool_call_id, sources, provider_state,
            CASE WHEN :with_reasoning THEN reasoning END AS reasoning
        FROM chat_messages WHERE id = path.id LIMIT 1
    ) m
    WHERE NOT path.forgotten ORDER BY m.id
""")


async def recall(conn: AsyncConnection, claim: Claim, system: str, model: Model) -> History:
    values = {
        "chat_id": claim.chat_id,
        "turn_id": claim.id,
        "max_bytes": min(MAX_SUMMARY_CALLS * model.settings.context_window * _BYTES_PER_TOKEN, 64 * MIB),
        "with_reasoning": model.takes_reasoning,
    }
    path = (await conn.execute(_PATH, values)).all()
    history = History(system, summary=path[0].summary, past=[], current=[])
    for message in dropwhile(lambda message: message.role != "user", path):
        history.current.append(from_row(message, Entry))
        if message.role == "assistant" and not message.tool_calls:
            history.past.append(Exchange(history.current, last_message=message.id))
            history.current = []
    return history
