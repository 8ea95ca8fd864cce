"""Changes to which branch is active, and to what is hidden. The caller holds the chat's lock.

The work is in proportion to the part of the tree that changes, never to the length of the path above it.
"""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, Session
from gateway.chats.store import remake_title, too_late
from shared.errors import Conflict, Invalid

# A parent is older than its child, so stepping up from whichever is younger meets at the fork.
_UP_TO_THE_FORK = text("""
    WITH RECURSIVE walk (wanted, active) AS (
        SELECT CAST(:id AS bigint), leaf_id FROM chats WHERE id = :chat_id
        UNION ALL
        SELECT CASE WHEN wanted > active THEN up.parent_id ELSE wanted END,
            CASE WHEN wanted > active THEN active ELSE up.parent_id END
        FROM walk, LATERAL (
            SELECT parent_id FROM chat_messages WHERE id = greatest(wanted, active) LIMIT 1
        ) up
        WHERE wanted <> active
    )
    SELECT id, parent_id FROM chat_messages
    WHERE id = ANY (ARRAY(SELECT wanted FROM walk WHERE wanted > active)) AND NOT is_active
""")
_DEACTIVATE_CHILDREN = text("""
    UPDATE chat_messages SET is_active = false, updated_at = now() WHERE parent_id = ANY (:ids) AND is_active
""")
_ACTIVATE = text("UPDATE chat_messages SET is_active = true, updated_at = now() WHERE id = ANY (:ids)")
_LEAF_BELOW = text("""
    WITH RECURSIVE down (id) AS (
        SELECT CAST(:id AS bigint)
        UNION ALL
        SELECT (SELECT id FROM chat_messages WHERE parent_id = down.id AND is_active)
        FROM down WHERE id IS NOT NULL
    )
    UPDATE chats SET leaf_id = (SELECT max(id) FROM down) WHERE id = :chat_id
""")
_HIDE = text("""
    WITH RECURSIVE below (id) AS (
        SELECT CAST(:id AS bigint)
        UNION ALL
        SELECT unnest(ARRAY(SELECT id FROM chat_messages WHERE parent_id = below.id AND deleted_at IS NULL))
        FROM below
    ), hidden AS (
        UPDATE chat_messages SET deleted_at = statement_timestamp(), deleted_with = :id, updated_at = now(),
            is_active = is_active AND id <> :id
        WHERE id = ANY (ARRAY(SELECT id FROM below))
        RETURNING id
    )
    SELECT bool_or(id = :leaf_id) FROM hidden
""")
_UNHIDE = text("""
    WITH RECURSIVE below (id) AS (
        SELECT id FROM chat_messages
        WHERE id = :id AND deleted_at > statement_timestamp() - :bin_days * interval '1 day'
        UNION ALL
        SELECT unnest(ARRAY(SELECT id FROM chat_messages WHERE parent_id = below.id AND deleted_with = :id))
        FROM below
    )
    UPDATE chat_messages SET deleted_at = NULL, deleted_with = NULL, updated_at = now()
    WHERE id = ANY (ARRAY(SELECT id FROM below))
""")
_ACTIVATE_IF_NONE_IS = text("""
    UPDATE chat_messages SET is_active = true, updated_at = now()
    WHERE id = (
        SELECT id FROM chat_messages WHERE parent_id = :parent_id AND deleted_at IS NULL
        ORDER BY role = :role DESC, id DESC LIMIT 1
    ) AND NOT EXISTS (SELECT FROM chat_messages WHERE parent_id = :parent_id AND is_active)
""")
_IS_HIDDEN = text("SELECT deleted_at IS NOT NULL FROM chat_messages WHERE id = :id")


async def activate(conn: AsyncConnection, chat: ChatRow, message_id: int) -> None:
    """Make the path to this message active. Below it, the branch that was active is again."""
    await _activate_path(conn, chat, message_id)
    await conn.execute(_LEAF_BELOW, {"chat_id": chat.id, "id": message_id})


async def branch_at(conn: AsyncConnection, chat: ChatRow, message_id: int) -> None:
    """Make this message the leaf, so that the next one is a new version of what followed it."""
    await conn.execute(_DEACTIVATE_CHILDREN, {"ids": [message_id]})
    await activate(conn, chat, message_id)


async def delete(conn: AsyncConnection, chat: ChatRow, session: Session) -> None:
    if session.parent_id is None:
        raise root_is_fixed()
    hid_the_leaf = await conn.scalar(_HIDE, {"id": session.id, "leaf_id": chat.leaf_id})
    await _fill_vacancy(conn, chat, session, on_active_path=hid_the_leaf)
    await remake_title(conn, chat, session.parent_id)


async def restore(conn: AsyncConnection, chat: ChatRow, session: Session, bin_days: float) -> None:
    if session.deleted_with is None:
        raise Conflict("not_deleted", "This message is not deleted.")
    if await conn.scalar(_IS_HIDDEN, {"id": session.parent_id}):
        raise Conflict("parent_deleted", "A message above this one is deleted. Restore that one first.")
    if not (await conn.execute(_UNHIDE, {"id": session.id, "bin_days": bin_days})).rowcount:
        raise too_late(bin_days)
    await _fill_vacancy(conn, chat, session, on_active_path=session.parent_id == chat.leaf_id)
    await remake_title(conn, chat, session.parent_id)


def root_is_fixed() -> Invalid:
    return Invalid("root_message", "The system message is the chat's root. It cannot be changed or deleted.")


async def _activate_path(conn: AsyncConnection, chat: ChatRow, message_id: int) -> None:
    if inactive := (await conn.execute(_UP_TO_THE_FORK, {"chat_id": chat.id, "id": message_id})).all():
        # In two statements, since the index that allows one active child is checked row by row.
        await conn.execute(_DEACTIVATE_CHILDREN, {"ids": [row.parent_id for row in inactive]})
        await conn.execute(_ACTIVATE, {"ids": [row.id for row in inactive]})


async def _fill_vacancy(
    conn: AsyncConnection, chat: ChatRow, session: Session, *, on_active_path: bool
) -> None:
    await conn.execute(_ACTIVATE_IF_NONE_IS, {"parent_id": session.parent_id, "role": session.role})
    if on_active_path:
        await conn.execute(_LEAF_BELOW, {"chat_id": chat.id, "id": session.parent_id})
