"""A receiver of webhooks, on loopback. It verifies each request with the standardwebhooks library."""

from aiohttp import web
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from tests.support.waiting import eventually

SECRET = "whsec_" + "dGVzdHMg" * 4


class Receiver:
    def __init__(self):
        # The `webhook-id` and the event of each request, and the events that were accepted, by that id.
        self.attempts, self.accepted = [], {}
        self.bad_signatures = 0
        # Tests replace it. It is given the event.
        self.respond = self.accept

    async def accept(self, _event):
        return web.Response(status=204)

    def settings(self, *events):
        return {"url": self.url, "secret": SECRET, "events": list(events or ["*"])}

    def toml(self, name):
        return f'[webhooks.{name}]\nurl = "{self.url}"\nsecret = "{SECRET}"\n'

    def of(self, type_, **data):
        """The `data` of the accepted events that have this type and these values."""
        found = (event["data"] for event in self.accepted.values() if event["type"] == type_)
        return [each for each in found if data.items() <= each.items()]

    async def next(self, type_, **data):
        return (await eventually(lambda: self.of(type_, **data)))[0]

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/hook", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/hook"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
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
