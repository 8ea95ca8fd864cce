"""Lists and retries webhooks' deliveries, for the routes and for the `webhooks` command."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from sqlalchemy import ColumnElement, Update, and_, func, select, true, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.paging import Page, decode_cursor, page_of
from shared import audit
from shared.db.event_tables import webhook_deliveries
from shared.db.rows import Row
from shared.errors import NotFound
from shared.event_types import EventBody, WebhookEventType

DeliveryStatus = Literal["pending", "delivered", "failed"]

_delivery = webhook_deliveries.c


@dataclass(slots=True)
class Delivery:
    id: UUID
    """Also its `webhook-id` header."""
    webhook: str
    type: WebhookEventType
    data: dict[str, Any]
    status: DeliveryStatus
    attempts: int
    error: str | None
    """Why the last attempt failed."""
    created_at: datetime
    next_attempt_at: datetime | None


def matching(webhook: str | None, status: str | None, org: str | None = None) -> ColumnElement[bool]:
    """Matches the deliveries that have each of these values that is given."""
    given = {"webhook": webhook, "status": status, "org": org}
    return and_(true(), *(_delivery[name] == value for name, value in given.items() if value))


async def list_deliveries(
    conn: AsyncConnection, which: ColumnElement[bool], limit: int, cursor: str | None
) -> Page[Delivery]:
    order = _delivery.created_at, _delivery.id
    query = select(webhook_deliveries).where(which).order_by(*(each.desc() for each in order))
    if cursor:
        query = query.where(tuple_(*order) < decode_cursor(cursor, tuple[datetime, UUID]))
    found = [_shown(row) for row in await conn.execute(query.limit(limit + 1))]
    return page_of(found, limit, lambda each: (each.created_at, each.id))


async def retry_delivery(conn: AsyncConnection, actor: str | None, delivery_id: UUID) -> Delivery:
    """Starts a delivery's attempts again, whatever its status."""
    retried = await conn.execute(_retrying(_delivery.id == delivery_id).returning(webhook_deliveries))
    if (row := retried.first()) is None:
        raise NotFound("delivery")
    await audit.record(conn, actor, "webhook.retry", delivery_id)
    return _shown(row)


async def retry_failed(conn: AsyncConnection, actor: str | None, webhook: str) -> int:
    """Starts all of a webhook's failed deliveries again, and returns how many there were."""
    await audit.record(conn, actor, "webhook.retry", webhook)
    return (await conn.execute(_retrying(matching(webhook, "failed")))).rowcount


def _retrying(which: ColumnElement[bool]) -> Update:
    change = update(webhook_deliveries).where(which)
    return change.values(status="pending", attempts=0, queued_at=func.now(), due_at=func.now())


def _shown(row: Row) -> Delivery:
    return Delivery(
        id=row.id,
        webhook=row.webhook,
        type=row.type,
        data=EventBody.of(row.type, row.created_at, row.user_id, row.ids).data,
        status=row.status,
        attempts=row.attempts,
        error=row.error,
        created_at=row.created_at,
        next_attempt_at=row.due_at if row.status == "pending" else None,
    )
