"""Signs an event as Standard Webhooks defines, and posts it to a receiver."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

import httpx
import msgspec
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

from shared.errors import StartupError
from shared.event_types import EventBody
from shared.http import NO_ANSWER
from shared.settings.credentials import reveal
from shared.settings.webhooks import WebhookSettings

_MAX_REPLY_BYTES = 64 * 1024


class Sender:
    def __init__(self, name: str, webhook: WebhookSettings, timeout_seconds: float) -> None:
        self._url, self._timeout_seconds = webhook.url, timeout_seconds
        try:
            self._signer = Webhook(reveal(webhook.secret, f"The webhook {name}"))
        except (ValueError, EmptyWebhookSecretError):
            message = f"The secret of the webhook {name} must be `whsec_` and then base64."
            raise StartupError(message) from None

    async def send(self, http: httpx.AsyncClient, delivery_id: UUID, event: EventBody) -> str | None:
        """Makes one attempt. Returns why it failed, in words that hold neither the URL nor the reply."""
        body, now = msgspec.json.encode(event), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": str(delivery_id),
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(str(delivery_id), now, body.decode()),
        }
        request = http.build_request("POST", self._url, content=body, headers=headers, timeout=None)
        deadline = asyncio.get_running_loop().time() + self._timeout_seconds
        try:
            async with asyncio.timeout_at(deadline):
                response = await http.send(request, stream=True, follow_redirects=False)
        except TimeoutError:
            return f"No answer within {self._timeout_seconds:g} s"
        except httpx.HTTPError as error:
            return type(error).__name__
        await _discard_body(response, deadline)
        return None if response.is_success else f"HTTP {response.status_code}"


async def _discard_body(response: httpx.Response, deadline: float) -> None:
    """Reads a short body to its end, so that the connection can be used again. Only the status counts."""
    try:
        with suppress(*NO_ANSWER):
            async with asyncio.timeout_at(deadline):
                async for _ in response.aiter_raw():
                    if response.num_bytes_downloaded > _MAX_REPLY_BYTES:
                        break
    finally:
        await response.aclose()
