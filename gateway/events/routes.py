"""The routes of the feed, and of webhooks' deliveries."""

from collections.abc import AsyncIterator
from typing import Annotated
from uuid import UUID

from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from gateway.events import deliveries
from gateway.events.deliveries import Delivery, DeliveryStatus
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, require_operator
from gateway.streaming.feeds import Feed
from gateway.streaming.sse import SSE_HEADERS

router = api_router("events")


async def _open_feed(gateway: CurrentGateway, user: CurrentUser) -> AsyncIterator[Feed]:
    async with gateway.feeds.open(user) as feed:
        yield feed


@router.get(
    "/v1/events",
    response_class=Response,
    responses={200: {"description": "The caller's events.", "content": {"text/event-stream": {}}}},
)
async def read_feed(feed: Annotated[Feed, Depends(_open_feed)]) -> Response:
    """Streams the caller's own events from now on, from any gateway. This is the feed.

    The feed has no replay, so open it and then load what you show. When it closes, do both again. It closes:

    - when it may have lost an event, because the gateway could not reach Postgres or more than
      `ANABRANCH_FEED_BACKLOG` events were waiting for the reader;
    - when its user is disabled, erased or moved, or its API key is revoked;
    - when its gateway stops, and after `ANABRANCH_FEED_SECONDS`, so that the token is checked again.

    A user with `ANABRANCH_USER_FEEDS` open feeds gets 429 `feed_limit`. The feeds of a gateway that died
    count for 20 more seconds.
    """
    return StreamingResponse(feed.frames(), media_type="text/event-stream", headers=SSE_HEADERS)


@router.get("/v1/webhook-deliveries")
async def list_webhook_deliveries(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    webhook: Annotated[str | None, Query(description="Only those of the webhook of this name.")] = None,
    status: DeliveryStatus | None = None,
    org: NamedOrg = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Delivery]:
    """Lists deliveries, the newest first."""
    require_operator(user, "list webhook deliveries")
    async with gateway.fair_share.connection(request, user.id) as conn:
        return await deliveries.list_deliveries(
            conn, deliveries.matching(webhook, status, org), limit, cursor
        )


@router.post("/v1/webhook-deliveries/{delivery_id}/retry")
async def retry_webhook_delivery(gateway: CurrentGateway, user: CurrentUser, delivery_id: UUID) -> Delivery:
    """Starts a delivery's attempts again, with the same id, whatever its status."""
    require_operator(user, "retry a webhook delivery")
    async with gateway.db.transaction() as conn:
        return await deliveries.retry_delivery(conn, user.id, delivery_id)
