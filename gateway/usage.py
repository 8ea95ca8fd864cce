"""Reports what the ledger holds: tokens, cost and times."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal
from uuid import UUID

from fastapi import Query, Request
from pydantic import AfterValidator
from sqlalchemy import ColumnElement, Double, Text, exists, func, select

from gateway.paging import Cursor, Limit, Page, decode_cursor, encode_cursor
from gateway.routing import CurrentGateway, CurrentUser, api_router, require_admin
from shared.db.rows import from_row
from shared.db.tables import chats, ledger
from shared.errors import NotFound
from shared.ledger import USAGE_COLUMNS
from shared.messages import Usage

router = api_router("usage")

_TIME_IN_UTC = func.timezone("UTC", ledger.c.created_at)
_GROUP_KEYS: dict[str, ColumnElement[str]] = {
    "day": func.to_char(_TIME_IN_UTC, "YYYY-MM-DD", type_=Text),
    "hour": func.to_char(_TIME_IN_UTC, 'YYYY-MM-DD"T"HH24":00:00Z"', type_=Text),
    "model": ledger.c.model,
    "chat": ledger.c.chat_uid.cast(Text),
    "user": ledger.c.user_id,
}
_mean_first_token = func.avg(ledger.c.first_token_ms).filter(ledger.c.status != "failed")
_FIGURES = (
    *USAGE_COLUMNS,
    func.count().label("calls"),
    func.round(func.avg(ledger.c.response_time_ms), 1).cast(Double).label("mean_response_time_ms"),
    func.round(_mean_first_token, 1).cast(Double).label("mean_first_token_ms"),
)


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("must be between the years 1970 and 9998")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]


@dataclass(slots=True, kw_only=True)
class UsageGroup(Usage):
    # None for calls outside a chat, and for those of an erased user.
    key: str | None
    calls: int
    mean_response_time_ms: float | None
    mean_first_token_ms: float | None


@router.get("/v1/usage")
async def get_usage(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    group_by: Literal["day", "hour", "model", "chat", "user"] = "day",
    since: Moment | None = None,
    until: Moment | None = None,
    chat_id: UUID | None = None,
    model: str | None = None,
    everyone: Annotated[bool, Query(alias="all", description="Every user's calls. For admins.")] = False,
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[UsageGroup]:
    """Sums the model calls from `since` up to but not including `until`, for each key. Days are UTC."""
    if everyone:
        require_admin(user, "see every user's usage")
    key = _GROUP_KEYS[group_by]
    query = select(key.label("key"), *_FIGURES).group_by(key).order_by(key).limit(limit + 1)
    equal = {"user_id": None if everyone else user.id, "chat_uid": chat_id, "model": model}
    query = query.where(*(ledger.c[name] == value for name, value in equal.items() if value is not None))
    if since:
        query = query.where(ledger.c.created_at >= since)
    if until:
        query = query.where(ledger.c.created_at < until)
    if cursor:
        query = query.where((key > decode_cursor(cursor, str)) | key.is_(None))
    async with gateway.fair_share.connection(request, user.id) as conn:
        if chat_id and not everyone and not await conn.scalar(select(_owns_chat(user.id, chat_id))):
            raise NotFound("chat")
        groups = [from_row(row, UsageGroup) for row in await conn.execute(query)]
    return Page(groups[:limit], encode_cursor(groups[limit - 1].key) if len(groups) > limit else None)


def _owns_chat(user_id: str, chat_id: UUID) -> ColumnElement[bool]:
    """Looks in the ledger too, since it outlives a chat, whose owner may still ask what it cost."""
    stored = exists().where(chats.c.uid == chat_id, chats.c.user_id == user_id)
    return stored | exists().where(ledger.c.chat_uid == chat_id, ledger.c.user_id == user_id)
