"""Reading a chat's messages as clients see them, and adding one at the leaf."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row, to_json, to_json_or_null
from shared.messages import Failure, Message, Role, Source, ToolCall


def select_messages(ids: str, *, before: str = "") -> TextClause:
    """A query for `read_messages`. `ids` is a subquery that picks the rows; `before` may hold its CTEs."""
    # A session is one version, so its first message says whether it is active and which version it is.
    # A question is shared by its answers, so it is remembered if the active one is.
    return text(f"""
        {before}
        SELECT m.uid AS id, (SELECT uid FROM chat_messages WHERE id = m.parent_id) AS parent_id,
            m.session_id, m.turn_id, m.role, m.content, m.reasoning, m.model_id, m.tool_calls, m.tool_call_id,
            m.sources, m.status, m.error, m.editor_id, m.metadata, m.created_at, m.deleted_at, head.is_active,
            NOT m.rolled_back AND NOT (m.role = 'user' AND coalesce(
                (SELECT rolled_back FROM chat_messages WHERE parent_id = m.id AND is_active), false
            )) AS in_memory,
            (
                SELECT jsonb_build_object(
                    'index', 1 + count(*) FILTER (WHERE id < head.id), 'count', 1 + count(*)
                )
                FROM chat_messages
                WHERE parent_id = head.parent_id AND role = head.role AND id <> head.id AND deleted_at IS NULL
            ) AS version
        FROM chat_messages m, LATERAL (
            SELECT id, parent_id, role, is_active FROM chat_messages
            WHERE session_id = m.session_id ORDER BY id LIMIT 1
        ) head
        WHERE m.id = ANY (ARRAY({ids}))
        ORDER BY m.id
    """)


async def read_messages(conn: AsyncConnection, query: TextClause, **values: object) -> list[Message]:
    return [from_row(row, Message) for row in (await conn.execute(query, values)).all()]


_SESSION = select_messages(
    "SELECT id FROM chat_messages WHERE session_id = :session_id ORDER BY id OFFSET :skip"
)


async def read_session(conn: AsyncConnection, session_id: UUID, skip: int = 0) -> list[Message]:
    return await read_messages(conn, _SESSION, session_id=session_id, skip=skip)


@dataclass(kw_only=True)
class NewMessage:
    role: Role
    content: str
    uid: UUID = field(default_factory=uuid4)
    session_id: UUID = field(default_factory=uuid4)
    turn_id: UUID | None = None
    client_id: str | None = None
    reasoning: str | None = None
    model_id: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    sources: list[Source] = field(default_factory=list)
    provider_state: dict[str, Any] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    error: Failure | None = None
    editor_id: str | None = None


_APPEND = text("""
    WITH added AS (
        INSERT INTO chat_messages (chat_id, parent_id, uid, session_id, turn_id, client_id, role, content,
            reasoning, model_id, tool_calls, tool_call_id, sources,
            provider_state, metadata, error, editor_id)
        VALUES (:chat_id, (SELECT leaf_id FROM chats WHERE id = :chat_id), :uid, :session_id, :turn_id,
            :client_id, :role, :content, :reasoning, :model_id, :tool_calls, :tool_call_id, :sources,
            :provider_state, :metadata, :error, :editor_id)
        RETURNING id
    )
    UPDATE chats SET leaf_id = added.id, updated_at = now() FROM added WHERE chats.id = :chat_id
    RETURNING leaf_id
""")


async def append(conn: AsyncConnection, chat_id: int, message: NewMessage) -> int:
    """Make the message the chat's new leaf, and give its row id. The caller holds the chat's lock."""
    values = vars(message) | {
        "chat_id": chat_id,
        "tool_calls": to_json_or_null(message.tool_calls),
        "sources": to_json(message.sources),
        "provider_state": to_json_or_null(message.provider_state),
        "metadata": to_json(message.metadata),
        "error": to_json_or_null(message.error),
    }
    row_id: int = await conn.scalar(_APPEND, values)
    return row_id
