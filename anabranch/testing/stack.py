"""What the fixture `anabranch` gives a test."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.webhooks import WebhookReceiver
from anabranch_client import Anabranch, AsyncAnabranch

_POLL_SECONDS = 0.02


class Stack:
    """A gateway, a worker and an indexer on empty databases, for one test. The fixture `anabranch` is one."""

    url: str
    """The gateway's base URL."""
    jwt_secret: str
    """The secret that signs users' tokens, for your application under test."""
    model: ScriptedModel
    """The model that every agent gets."""
    client: Anabranch
    """The client as your application has it, made from `url` and `jwt_secret`."""
    operator: Anabranch
    """A client with an operator's API key."""

    def __init__(
        self,
        *,
        url: str,
        jwt_secret: str,
        operator_key: str,
        model: ScriptedModel,
        receiver: WebhookReceiver,
        webhook_types: Collection[str],
    ) -> None:
        self.url, self.jwt_secret, self.model = url, jwt_secret, model
        self.client = Anabranch(url, jwt_secret=jwt_secret)
        self.operator = Anabranch(url, api_key=operator_key)
        self._receiver, self._webhook_types = receiver, webhook_types

    def as_user(
        self, user: str, *, org: str | None = None, admin: bool = False, groups: Sequence[str] = ()
    ) -> Anabranch:
        """Returns a client that is signed in as this user, who need not exist yet."""
        return self.client.as_user(user, org=org, admin=admin, groups=list(groups))

    def async_client(self) -> AsyncAnabranch:
        """Returns a new client like `client`, for an async test. Use it in `async with`."""
        return AsyncAnabranch(self.url, jwt_secret=self.jwt_secret)

    def wait_for_webhook(self, type: str, *, timeout: float = 30, **data: object) -> dict[str, Any]:
        """Waits for a delivery of this type whose `data` has these values, and returns its `data`."""
        __tracebackhide__ = True
        if type not in self._webhook_types:
            raise AssertionError(f"No webhook in the settings takes {type} events.")
        # The client has ids as UUIDs, and a delivery as text.
        wanted = {
            key: value if value is None or isinstance(value, int) else str(value)
            for key, value in data.items()
        }
        deadline = time.monotonic() + timeout
        while not (found := self._receiver.of(type, **wanted)):
            if time.monotonic() > deadline:
                received = list(self._receiver.accepted.values())
                raise AssertionError(f"No {type} with {wanted} came in {timeout:g} s. These did: {received}")
            time.sleep(_POLL_SECONDS)
        return found[0]
