"""Reports from the usage ledger."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal
from uuid import UUID

from fastapi import Query, Request
from pydantic import AfterValidator
from sqlalchemy import text

from gateway.paging import Cursor, Limit, Page, decode_cursor, encode_cursor
from gateway.routing import CurrentGateway, CurrentUser, api_router, require_admin
from shared.db.rows import from_row
from shared.errors import NotFound
from shared.ledger import USAGE_SUMS
from shared.messages import Usage

router = api_router("usage")

_KEYS = {
    "day": "to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD')",
    "hour": """to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24') || '\\:00\\:00Z'""",
    "model": "model",
    "chat": "CAST(chat_uid AS text)",
    "user": "user_id",
}
_FILTERS = {
    "user_id": "user_id = :user_id",
    "since": "created_at >= :since",
    "until": "created_at < :until",
    "chat_id": "chat_uid = :chat_id",
    "model": "model = :model",
}
# The ledger outlives a chat, and its owner may still ask what it cost.
_OWNS_CHAT = text("""
    SELECT EXISTS (SELECT FROM chats WHERE uid = :chat_id AND user_id = :user_id)
        OR EXISTS (SELECT FROM ledger WHERE chat_uid = :chat_id AND user_id = :user_id)
""")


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
    """Model calls from `since` up to but not including `until`, in the order of their keys. Days are UTC."""
    if everyone:
        require_admin(user, "see every user's usage")
    owner = None if everyone else user.id
    values = {"user_id": owner, "since": since, "until": until, "chat_id": chat_id, "model": model}
    conditions = [_FILTERS[name] for name, value in values.items() if value is not None]
    query = f"""
        SELECT * FROM (
            SELECT {_KEYS[group_by]} AS key, count(*) AS calls, {USAGE_SUMS},
                CAST(round(avg(response_time_ms), 1) AS float) AS mean_response_time_ms,
                CAST(round(avg(first_token_ms) FILTER (WHERE status <> 'failed'), 1) AS float)
                    AS mean_first_token_ms
            FROM ledger WHERE {" AND ".join(conditions) or "true"} GROUP BY 1
        ) groups
        {"WHERE key > :after OR key IS NULL" if cursor else ""} ORDER BY key LIMIT :limit
    """
    paging = {"limit": limit + 1, "after": cursor and decode_cursor(cursor, str)}
    async with gateway.fair_share.connection(request, user.id) as conn:
        if chat_id and not everyone and not await conn.scalar(_OWNS_CHAT, values):
            raise NotFound("chat")
        groups = [
            from_row(row, UsageGroup) for row in (await conn.execute(text(query), {**values, **paging})).all()
        ]
    return Page(groups[:limit], encode_cursor(groups[limit - 1].key) if len(groups) > limit else None)
