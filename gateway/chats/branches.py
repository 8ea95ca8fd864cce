"""Changes which branch of a chat is active, and which messages are deleted. The caller holds the chat's lock.

The work is in proportion to the part of the tree that changes, never to the length of the path above it.
"""

from sqlalchemy import exists, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow, SessionHead
from gateway.chats.shares import revoke_shares_of
from gateway.chats.store import remake_title, still_in_bin, too_late, update_child_chats
from shared.chats.tree import walk_down
from shared.db.tables import chat_messages, chats
from shared.errors import Conflict, Invalid
from shared.outbox import emit_chat_changed

_message = chat_messages.c
# The same table, for a subquery within a statement on it.
_other = chat_messages.alias("other").c
_CHANGE = update(chat_messages).values(updated_at=func.now())


async def activate(conn: AsyncConnection, chat: ChatRow, message_id: int) -> None:
    """Makes the path to this message active. Below it, the branch that was last active is used."""
    await conn.execute(select(func.activate_path_v1(message_id, chat.leaf_id)))
    await _move_leaf_below(conn, chat, message_id)


async def delete(conn: AsyncConnection, chat: ChatRow, session: SessionHead) -> None:
    if session.parent_id is None:
        raise root_is_fixed()
    hide = _CHANGE.where(walk_down(session.id, lambda child: child.deleted_at.is_(None))).values(
        deleted_at=func.statement_timestamp(),
        deleted_with=session.id,
        is_active=_message.is_active & (_message.id != session.id),
    )
    hidden = (await conn.scalars(hide.returning(_message.id))).all()
    await revoke_shares_of(conn, chat, showing=hidden)
    await update_child_chats(conn, chat)
    await _settle_versions(conn, chat, session, on_active_path=chat.leaf_id in hidden)


async def restore(conn: AsyncConnection, chat: ChatRow, session: SessionHead, bin_days: float) -> None:
    if session.deleted_with is None:
        raise Conflict("not_deleted", "This message is not deleted.")
    if await conn.scalar(select(_message.deleted_at).where(_message.id == session.parent_id)):
        raise Conflict("parent_deleted", "A message above this one is deleted. Restore that one first.")
    hidden = walk_down(session.id, lambda child: child.deleted_with == session.id)
    unhide = _CHANGE.where(hidden, still_in_bin(_message.deleted_at, bin_days))
    if not (await conn.execute(unhide.values(deleted_at=None, deleted_with=None))).rowcount:
        raise too_late(bin_days)
    await update_child_chats(conn, chat)
    await _settle_versions(conn, chat, session, on_active_path=session.parent_id == chat.leaf_id)


def root_is_fixed() -> Invalid:
    return Invalid("root_message", "The system message is the chat's root. It cannot be changed or deleted.")


async def _move_leaf_below(conn: AsyncConnection, chat: ChatRow, message_id: int | None) -> None:
    """Follows the active children down from this message, and makes the last one the chat's leaf."""
    leaf = await conn.scalar(
        select(func.max(_message.id)).where(walk_down(message_id, lambda child: child.is_active))
    )
    memory = select(func.measure_path_v1(leaf).table_valued("measure").c.measure).scalar_subquery()
    await conn.execute(update(chats).where(chats.c.id == chat.id).values(leaf_id=leaf, memory=memory))


async def _settle_versions(
    conn: AsyncConnection, chat: ChatRow, session: SessionHead, *, on_active_path: bool
) -> None:
    """Activates the newest version if none is active, and brings the chat's leaf and title up to date."""
    versions = select(_other.id).where(_other.parent_id == session.parent_id, _other.deleted_at.is_(None))
    newest = versions.order_by((_other.role == session.role).desc(), _other.id.desc()).limit(1)
    none_is_active = ~exists().where(_other.parent_id == session.parent_id, _other.is_active)
    await conn.execute(
        _CHANGE.where(_message.id == newest.scalar_subquery(), none_is_active).values(is_active=True)
    )
    if on_active_path:
        await _move_leaf_below(conn, chat, session.parent_id)
    await remake_title(conn, chat, session.parent_id)
    await emit_chat_changed(conn, chat.id)
