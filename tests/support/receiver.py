"""The test kit's receiver of webhooks, with what the tests need to configure it and to wait for it."""

from anabranch.testing.webhooks import SECRET, WebhookReceiver
from tests.support.waiting import eventually


class Receiver(WebhookReceiver):
    def settings(self, *events):
        return {"url": self.url, "secret": SECRET, "events": list(events or ["*"])}

    def toml(self, name):
        return f'[webhooks.{name}]\nurl = "{self.url}"\nsecret = "{SECRET}"\n'

    async def next(self, type_, **data):
        return (await eventually(lambda: self.of(type_, **data)))[0]
