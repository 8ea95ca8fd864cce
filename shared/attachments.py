"""Stores and looks up attachments, and removes those that no message refers to."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Uuid, any_, delete, exists, func, insert, literal, select, true, update
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Attachment
from shared.chats.columns import attachments_from
from shared.db.attachment_tables import attachments
from shared.db.engine import Database
from shared.db.tables import chat_messages, chats
from shared.notes.writing import charge, lock_owner
from shared.settings import Settings

_BATCH = 50
_REMOVE_SECONDS = 60

_ALL = true()
_IS_USED = exists().where(
    chat_messages.c.attachments.is_not(None),
    chat_messages.c.attachments.contains(
        func.jsonb_build_array(func.jsonb_build_object("id", attachments.c.id))
    ),
)


async def own_attachments(
    conn: AsyncConnection, user_id: str, ids: Collection[UUID]
) -> dict[UUID, Attachment]:
    """Returns those of the attachments that the user owns, locked against deletion until the commit."""
    query = select(*attachments.c["id", "name", "media_type", "size", "tokens"])
    query = query.where(_is_among(ids), attachments.c.user_id == user_id).order_by(attachments.c.id)
    rows = await conn.execute(query.with_for_update(read=True, key_share=True))
    return {row.id: Attachment(**row._asdict()) for row in rows}


async def insert_attachment(
    conn: AsyncConnection,
    user_id: str,
    attachment: Attachment,
    settings: Settings,
    *,
    stored_bytes: int,
    **contents: Any,
) -> None:
    """Charges an attachment to its user, who must be locked, and stores it. It expires unless it is used.

    `contents` has the columns `file`, `for_model` and `for_model_type`, and may have `unread`.
    """
    await charge(conn, user_id, stored_bytes, settings.user_note_bytes)
    described = {name: getattr(attachment, name) for name in ("id", "name", "media_type", "size", "tokens")}
    expires_at = func.now() + timedelta(seconds=settings.unused_attachment_seconds)
    row = {"user_id": user_id, "stored_bytes": stored_bytes, "expires_at": expires_at}
    await conn.execute(insert(attachments).values(row | described | contents))


@asynccontextmanager
async def removing_orphaned_attachments(
    conn: AsyncConnection, chat_ids: Collection[int], which: ColumnElement[bool] = _ALL
) -> AsyncIterator[None]:
    """Wraps the erasure of messages in locked chats, then removes attachments left unused."""
    message = chat_messages.c
    query = select(chats.c.user_id, message.attachments).join_from(chat_messages, chats)
    query = query.where(message.chat_id.in_(chat_ids), message.attachments.is_not(None), which)
    by_user: dict[str, set[UUID]] = {}
    for row in await conn.execute(query):
        by_user.setdefault(row.user_id, set()).update(each.id for each in attachments_from(row.attachments))
    for user_id in sorted(by_user):
        # First, since erasing a turn erases its `note_changes`, which others reach through this lock.
        await lock_owner(conn, user_id)
    yield
    for user_id, ids in by_user.items():
        await _remove_unused(conn, user_id, ids)


async def _remove_unused(conn: AsyncConnection, user_id: str, ids: Collection[UUID]) -> None:
    """Deletes those of these attachments that no message uses, and frees their bytes in the quota."""
    await lock_owner(conn, user_id)
    # The lock waits for a turn that is being accepted, whose message the next statement then sees.
    these = _is_among(ids) & (attachments.c.user_id == user_id)
    await conn.execute(select(attachments.c.id).where(these).order_by(attachments.c.id).with_for_update())
    freed = await conn.scalars(
        delete(attachments).where(these, ~_IS_USED).returning(attachments.c.stored_bytes)
    )
    await charge(conn, user_id, -sum(freed), quota=0)


async def remove_expired(db: Database) -> None:
    """Removes expired attachments that no message uses, and clears the expiry of those that one does."""
    is_due = attachments.c.expires_at < func.now()
    while True:
        async with db.transaction(seconds=_REMOVE_SECONDS) as conn:
            user_id = await conn.scalar(select(attachments.c.user_id).where(is_due).limit(1))
            if user_id is None:
                return
            due = select(attachments.c.id).where(is_due, attachments.c.user_id == user_id).limit(_BATCH)
            ids = list(await conn.scalars(due))
            await _remove_unused(conn, user_id, ids)
            await conn.execute(update(attachments).where(_is_among(ids)).values(expires_at=None))


async def erase_attachments(db: Database, user_id: str) -> None:
    """Erases the attachments of a user whose chats have been erased. It is safe to repeat."""
    some = select(attachments.c.id).where(attachments.c.user_id == user_id, ~_IS_USED).limit(_BATCH)
    while True:
        async with db.transaction(seconds=_REMOVE_SECONDS) as conn:
            if not (ids := list(await conn.scalars(some))):
                return
            await _remove_unused(conn, user_id, ids)


def _is_among(ids: Collection[UUID]) -> ColumnElement[bool]:
    return attachments.c.id == any_(literal(list(ids), ARRAY(Uuid)))
