"""Creates, lists, reads and revokes shares. Each function runs in its caller's transaction."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, groupby
from typing import Any, Literal
from uuid import UUID, uuid4

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    any_,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    true,
    tuple_,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow
from gateway.paging import Page, decode_cursor, encode_cursor, page_of
from shared import audit
from shared.chats.tree import walk_up
from shared.db.owner_tables import orgs, users
from shared.db.rows import Row
from shared.db.tables import chat_messages, chats, shares
from shared.errors import Conflict, NotFound, OverLimit
from shared.outbox import emit
from shared.owners import org_of
from shared.settings.base import MIB
from shared.text import title_from

Audience = Literal["org", "anyone"]

_PAGE_MESSAGES = 1000
_PAGE_BYTES = 2 * MIB

_message = chat_messages.c
_HAS_EXPIRED = func.coalesce(shares.c.expires_at <= func.now(), False)
_SHARES = select(shares).join_from(shares, chats).where(~_HAS_EXPIRED)
_WITHOUT_MESSAGES = _SHARES.with_only_columns(
    *shares.c["id", "token", "audience", "title", "created_at", "expires_at", "user_id"],
    chats.c.uid.label("chat_id"),
)


@dataclass(slots=True)
class SharedMessage:
    role: Literal["user", "assistant"]
    content: str
    created_at: datetime


@dataclass(slots=True)
class SharedChat:
    title: str
    created_at: datetime
    expires_at: datetime | None
    messages: list[SharedMessage]
    next_cursor: str | None


async def create_share(
    conn: AsyncConnection, user_id: str, chat: ChatRow, audience: Audience, seconds: float | None, most: int
) -> Row:
    """Shares the chat's active path. The caller holds the locks of the user and of the chat."""
    own = shares.c.user_id == user_id
    await conn.execute(delete(shares).where(own, _HAS_EXPIRED))
    if (await conn.execute(select(func.count()).where(own))).scalar_one() >= most:
        message = f"You have {most:,} shares, which is the limit. Revoke one, and try again."
        raise OverLimit("share_limit", message, setting="ANABRANCH_USER_SHARES")
    if not (message_ids := await _spoken_on_active_path(conn, chat)):
        raise Conflict("empty_chat", "This chat has no message to share yet.")
    share_id = uuid4()
    await conn.execute(
        insert(shares).values(
            id=share_id,
            token=secrets.token_urlsafe(24),
            user_id=user_id,
            chat_id=chat.id,
            audience=audience,
            title=await _title(conn, chat, message_ids[0]),
            message_ids=message_ids,
            expires_at=func.now() + timedelta(seconds=seconds) if seconds else None,
        )
    )
    await audit.record(conn, user_id, "share.create", share_id)
    return (await conn.execute(_WITHOUT_MESSAGES.where(shares.c.id == share_id))).one()


def made_by(user_id: str) -> ColumnElement[bool]:
    return shares.c.user_id == user_id


def made_in(org: str | None) -> ColumnElement[bool]:
    """Matches the shares of an organisation's users, or everyone's if `org` is None."""
    return shares.c.user_id.in_(select(users.c.user_id).where(users.c.org == org)) if org else true()


async def allows_anyone(conn: AsyncConnection, org: str | None) -> bool:
    """Tells whether an organisation's `public_shares` is on. It is for a user who is in none."""
    return not org or await conn.scalar(select(orgs.c.public_shares).where(orgs.c.org == org)) is not False


async def list_shares(
    conn: AsyncConnection, whose: ColumnElement[bool], chat_uid: UUID | None, limit: int, cursor: str | None
) -> Page[Row]:
    query = _WITHOUT_MESSAGES.where(whose)
    if chat_uid:
        query = query.where(chats.c.uid == chat_uid)
    if cursor:
        before = decode_cursor(cursor, tuple[datetime, UUID])
        query = query.where(tuple_(shares.c.created_at, shares.c.id) < before)
    newest_first = query.order_by(shares.c.created_at.desc(), shares.c.id.desc())
    rows = list(await conn.execute(newest_first.limit(limit + 1)))
    return page_of(rows, limit, lambda share: (share.created_at, share.id))


async def find_share(conn: AsyncConnection, token: str) -> Row:
    """Returns the share that a token opens. It finds none while the user who made it is disabled."""
    is_closed = exists().where(users.c.user_id == shares.c.user_id, users.c.disabled)
    if share := (await conn.execute(_SHARES.where(shares.c.token == token, ~is_closed))).first():
        return share
    raise NotFound("share")


async def read_share(conn: AsyncConnection, share: Row, cursor: str | None) -> SharedChat:
    """Reads a page of what a share shows, oldest first. The rounds of one answer are joined."""
    start = decode_cursor(cursor, int) if cursor else 0
    ids = share.message_ids[start : start + _PAGE_MESSAGES]
    sizes = await conn.scalars(_oldest_first(ids).with_only_columns(func.octet_length(_message.content)))
    ids = [
        each for each, before in zip(ids, accumulate(sizes, initial=0), strict=False) if before < _PAGE_BYTES
    ]
    messages = []
    for _, session in groupby(await conn.execute(_oldest_first(ids)), lambda row: row.session_id):
        rounds = list(session)
        content = "".join(each.content for each in rounds)
        messages.append(SharedMessage(rounds[0].role, content, rounds[0].created_at))
    end = start + len(ids)
    next_cursor = encode_cursor(end) if ids and end < len(share.message_ids) else None
    return SharedChat(share.title, share.created_at, share.expires_at, messages, next_cursor)


async def revoke_share(
    conn: AsyncConnection, actor: str | None, whose: ColumnElement[bool], share_id: UUID
) -> None:
    revoked = delete(shares).where(shares.c.id == share_id, whose).returning(shares.c.user_id)
    if (owner := await conn.scalar(revoked)) is None:
        raise NotFound("share")
    await audit.record(conn, actor, "share.revoke", share_id, org=org_of(owner))
    await emit(conn, "share.changed", owner)


async def revoke_shares_of(
    conn: AsyncConnection, chat: ChatRow, showing: Sequence[int] | None = None
) -> None:
    """Revokes for good all the shares of a chat, or only those that show one of these messages."""
    shows = true() if showing is None else shares.c.message_ids.op("&&")(literal(showing, ARRAY(BigInteger)))
    revoked = delete(shares).where(shares.c.chat_id == chat.id, shows)
    for share in (await conn.execute(revoked.returning(shares.c.id, shares.c.user_id))).all():
        await audit.record(conn, share.user_id, "share.revoke", share.id)


async def _spoken_on_active_path(conn: AsyncConnection, chat: ChatRow) -> list[int]:
    """Returns the ids of the questions and of the model's messages that have text, oldest first."""
    on_path = walk_up(chat.leaf_id)
    spoken = (_message.role == "user") | ((_message.role == "assistant") & (_message.content != ""))
    return list(await conn.scalars(select(_message.id).where(on_path, spoken).order_by(_message.id)))


async def _title(conn: AsyncConnection, chat: ChatRow, first_id: int) -> str:
    """Returns a share's title: the one that the user chose, or else one made of the first shared message."""
    given = await conn.scalar(select(chats.c.title).where(chats.c.id == chat.id, chats.c.title_is_given))
    first = select(_message.content).where(_message.id == first_id)
    return given or title_from((await conn.execute(first)).scalar_one())


def _oldest_first(ids: list[int]) -> Select[*tuple[Any, ...]]:
    query = select(*_message["session_id", "role", "content", "created_at"])
    return query.where(_message.id == any_(literal(ids, ARRAY(BigInteger)))).order_by(_message.id)
