"""A receiver of webhooks. It verifies each request with the standardwebhooks library."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from anabranch.testing.loopback import LoopbackServer

SECRET = "whsec_" + "dGVzdHMg" * 4

Event = dict[str, Any]


class WebhookReceiver(LoopbackServer):
    def __init__(self) -> None:
        super().__init__("/hook")
        # The `webhook-id` and the event of each request, and the events that were accepted, by that id.
        self.attempts: list[tuple[str, Event]] = []
        self.accepted: dict[str, Event] = {}
        self.bad_signatures = 0
        # A test may replace this, to refuse or delay deliveries.
        self.respond: Callable[[Event], Awaitable[web.Response]] = self.accept

    async def accept(self, _event: Event) -> web.Response:
        return web.Response(status=204)

    def of(self, type_: str, **data: object) -> list[dict[str, Any]]:
        """Returns the `data` of the accepted events that have this type and these values."""
        # The copy lets another thread call this while deliveries arrive.
        found = (event["data"] for event in list(self.accepted.values()) if event["type"] == type_)
        return [each for each in found if data.items() <= each.items()]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        try:
            event = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        except WebhookVerificationError:
            self.bad_signatures += 1
            return web.Response(status=401)
        self.attempts.append((request.headers["webhook-id"], event))
        response = await self.respond(event)
        if response.status < 300:
            self.accepted[request.headers["webhook-id"]] = event
        return response
