"""Settings for webhooks and for the feed."""

from fnmatch import fnmatchcase
from typing import Annotated, get_args

import httpx
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from shared.event_types import WebhookEventType
from shared.settings.base import SettingsGroup, url_of
from shared.settings.credentials import Credential


def _types_matching(pattern: str) -> list[str]:
    return [each for each in get_args(WebhookEventType) if fnmatchcase(each, pattern)]


def _check_pattern(pattern: str) -> str:
    if not _types_matching(pattern):
        raise ValueError(f"matches no event. Choose from: {', '.join(get_args(WebhookEventType))}")
    return pattern


def _check_address(url: str) -> str:
    try:
        if httpx.URL(url).host:
            return url
    except httpx.InvalidURL:
        pass
    raise ValueError("needs a valid host and port")


class WebhookSettings(SettingsGroup):
    url: Annotated[str, url_of("http", "https"), AfterValidator(_check_address)] = Field(repr=False)
    """URL to which events are posted. A redirect is not followed."""
    secret: Credential
    """Key that signs each delivery: `whsec_` and then base64. Only workers need it."""
    events: list[Annotated[str, AfterValidator(_check_pattern)]] = Field(default_factory=lambda: ["*"])
    """Types of the events that are sent. `*` stands for any text, as in `turn.*`."""

    @property
    def types(self) -> set[str]:
        return {each for pattern in self.events for each in _types_matching(pattern)}


class EventSettings(SettingsGroup):
    webhooks: dict[str, WebhookSettings] = Field(default_factory=dict)
    """Receivers of events, by name."""
    webhook_timeout_seconds: Annotated[float, Field(gt=0, le=300)] = 10
    """How long a receiver has to answer a delivery."""
    webhook_concurrency: Annotated[int, Field(ge=1, le=100)] = 16
    """Maximum number of requests that each worker has open to one webhook."""
    webhook_retry_seconds: PositiveFloat = 1
    """Pause after a delivery's first failed attempt. It doubles with each further one, up to an hour."""
    webhook_give_up_seconds: PositiveFloat = 24 * 60 * 60
    """A delivery is given up at its first failed attempt after this long."""
    webhook_keep_days: Annotated[float, Field(gt=0, le=36_500)] = 7
    """How many days deliveries are kept, whatever their status."""
    user_feeds: PositiveInt = 20
    """Maximum number of feeds (`GET /v1/events`) that one user has open, across all gateways."""
    feed_seconds: PositiveFloat = 60 * 60
    """A feed is closed after this long, so that its reader's token is checked again."""
    feed_backlog: PositiveInt = 1000
    """A feed is closed if more events than this wait to be sent to its reader."""
