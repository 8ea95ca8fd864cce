"""Reads a history from the tree: up from the leaf, as far as the nearest summary."""

from itertools import pairwise

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.history import Exchange, History
from agent_worker.agent.memory import MAX_SUMMARY_CALLS
from agent_worker.model.protocol import Entry
from agent_worker.turn.leases import Claim
from shared.db.engine import AnyRow, from_row
from shared.settings.base import MIB

_BYTES_PER_TOKEN = 4

# `size` ends the walk where a history that was never summarised is longer than could be summarised now.
# No one message counts for more than a part of that, since it would be cut.
_PATH = text("""
    WITH RECURSIVE path AS (
        SELECT m.id, m.parent_id, CAST(NULL AS text) AS summary, CAST(0 AS bigint) AS size
        FROM chat_messages m WHERE m.id = (SELECT leaf_id FROM chats WHERE id = :chat_id)
        UNION ALL
        SELECT m.id, m.parent_id, (SELECT content FROM summaries WHERE message_id = m.id),
            path.size + 16 + least(octet_length(m.content), :max_bytes / 64)
        FROM path, LATERAL (SELECT * FROM chat_messages WHERE id = path.parent_id LIMIT 1) m
        WHERE path.summary IS NULL AND (path.size < :max_bytes OR m.role = 'user' OR m.turn_id = :turn_id)
    )
    SELECT path.summary, m.* FROM path, LATERAL (
        SELECT id, role, content, reasoning, tool_calls, tool_call_id, sources, model_id, provider_state,
            turn_id, rolled_back
        FROM chat_messages WHERE id = path.id LIMIT 1
    ) m
    ORDER BY m.id
""")


async def recall(conn: AsyncConnection, claim: Claim, system: str, window_tokens: int) -> History:
    max_bytes = min(MAX_SUMMARY_CALLS * window_tokens * _BYTES_PER_TOKEN, 64 * MIB)
    values = {"chat_id": claim.chat_id, "turn_id": claim.id, "max_bytes": max_bytes}
    path = (await conn.execute(_PATH, values)).all()
    history = History(system, summary=path[0].summary, past=[], current=[])
    for message, following in pairwise([*path, None]):
        assert message is not None
        if not _remembered(message, following) or (message.role != "user" and not history.current):
            continue
        history.current.append(from_row(message, Entry))
        if message.role == "assistant" and not message.tool_calls:
            history.past.append(Exchange(history.current, last_message=message.id))
            history.current = []
    return history


def _remembered(message: AnyRow, following: AnyRow | None) -> bool:
    """A question bears no flag, since its answers share it. It goes with the answer that is on the path."""
    judged = following if message.role == "user" and following else message
    return not judged.rolled_back
