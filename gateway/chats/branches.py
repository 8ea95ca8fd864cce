"""Changes which branch of a chat is active, and which messages are deleted. The caller holds the chat's lock.

The work is in proportion to the part of the tree that changes, never to the length of the path above it.
Each walk looks up its next step in a subquery, since the planner might scan the table for a join.
"""

from collections.abc import Sequence

from sqlalchemy import ARRAY, BigInteger, ColumnElement, any_, case, exists, func, literal, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats import memory
from gateway.chats.access import ChatRow, SessionHead
from gateway.chats.shares import revoke_shares_of
from gateway.chats.store import remake_title, still_in_bin, too_late
from shared.db.tables import chat_messages, chats
from shared.errors import Conflict, Invalid

_message = chat_messages.c
# The same table, for a subquery within a statement on it.
_other = chat_messages.alias("other").c
_CHANGE = update(chat_messages).values(updated_at=func.now())


async def activate(conn: AsyncConnection, chat: ChatRow, message_id: int) -> None:
    """Makes the path to this message active, and below it the branch that was active last."""
    await _activate_path(conn, chat, message_id)
    await _move_leaf_below(conn, chat, message_id)


async def branch_at(conn: AsyncConnection, chat: ChatRow, message_id: int) -> None:
    """Makes this message the leaf, so that the next one is a new version of what followed it."""
    await _deactivate_children(conn, [message_id])
    await activate(conn, chat, message_id)


async def delete(conn: AsyncConnection, chat: ChatRow, session: SessionHead) -> None:
    if session.parent_id is None:
        raise root_is_fixed()
    hide = _CHANGE.where(_in_subtree(session.id, _other.deleted_at.is_(None))).values(
        deleted_at=func.statement_timestamp(),
        deleted_with=session.id,
        is_active=_message.is_active & (_message.id != session.id),
    )
    hidden = (await conn.scalars(hide.returning(_message.id))).all()
    await revoke_shares_of(conn, chat, showing=hidden)
    await _settle_versions(conn, chat, session, on_active_path=chat.leaf_id in hidden)


async def restore(conn: AsyncConnection, chat: ChatRow, session: SessionHead, bin_days: float) -> None:
    if session.deleted_with is None:
        raise Conflict("not_deleted", "This message is not deleted.")
    if await conn.scalar(select(_message.deleted_at).where(_message.id == session.parent_id)):
        raise Conflict("parent_deleted", "A message above this one is deleted. Restore that one first.")
    hidden = _in_subtree(session.id, _other.deleted_with == session.id)
    unhide = _CHANGE.where(hidden, still_in_bin(_message.deleted_at, bin_days))
    if not (await conn.execute(unhide.values(deleted_at=None, deleted_with=None))).rowcount:
        raise too_late(bin_days)
    await _settle_versions(conn, chat, session, on_active_path=session.parent_id == chat.leaf_id)


def root_is_fixed() -> Invalid:
    return Invalid("root_message", "The system message is the chat's root. It cannot be changed or deleted.")


def _in_subtree(top_id: int, follow: ColumnElement[bool]) -> ColumnElement[bool]:
    """Matches a message and what is below it, going down only through messages that match `follow`."""
    subtree = select(literal(top_id, BigInteger).label("id")).cte("subtree", recursive=True)
    children = select(_other.id).where(_other.parent_id == subtree.c.id, follow).correlate(subtree)
    subtree = subtree.union_all(
        select(func.unnest(func.array(children.scalar_subquery()))).select_from(subtree)
    )
    return _message.id == any_(func.array(select(subtree.c.id).scalar_subquery()))


async def _activate_path(conn: AsyncConnection, chat: ChatRow, message_id: int) -> None:
    # A parent is older than its child, so stepping up from whichever is younger meets at the fork.
    start = select(literal(message_id, BigInteger).label("wanted"), chats.c.leaf_id.label("active"))
    walk = start.where(chats.c.id == chat.id).cte("walk", recursive=True)
    wanted, active = walk.c
    up = select(_other.parent_id).where(_other.id == func.greatest(wanted, active)).scalar_subquery()
    step = select(case((wanted > active, up), else_=wanted), case((wanted > active, active), else_=up))
    walk = walk.union_all(step.where(wanted != active))
    path = select(walk.c.wanted).where(walk.c.wanted > walk.c.active).scalar_subquery()
    query = select(_message.id, _message.parent_id).where(_message.id == any_(func.array(path)))
    if inactive := (await conn.execute(query.where(~_message.is_active))).all():
        # In two statements, since the index that allows one active child is checked row by row.
        await _deactivate_children(conn, [row.parent_id for row in inactive])
        ids = literal([row.id for row in inactive], ARRAY(BigInteger))
        await conn.execute(_CHANGE.where(_message.id == any_(ids)).values(is_active=True))


async def _deactivate_children(conn: AsyncConnection, parent_ids: Sequence[int]) -> None:
    children = _CHANGE.where(_message.parent_id == any_(literal(parent_ids, ARRAY(BigInteger))))
    await conn.execute(children.where(_message.is_active).values(is_active=False))


async def _move_leaf_below(conn: AsyncConnection, chat: ChatRow, message_id: int | None) -> None:
    """Follows the active children down from this message, and makes the last one the chat's leaf."""
    down = select(literal(message_id, BigInteger).label("id")).cte("down", recursive=True)
    child = select(_message.id).where(_message.parent_id == down.c.id, _message.is_active).scalar_subquery()
    down = down.union_all(select(child).where(down.c.id.is_not(None)))
    leaf = select(func.max(down.c.id)).scalar_subquery()
    await conn.execute(update(chats).where(chats.c.id == chat.id).values(leaf_id=leaf))
    await memory.follow_leaf(conn, chat)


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
