"""The events that webhooks and the feed carry. Those of a turn's own stream are in `events.py`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from shared.owners import name_of, org_of

WebhookEventType = Literal[
    "turn.done",
    "turn.failed",
    "turn.aborted",
    "turn.waiting",
    "feedback.created",
    "note.indexed",
    "note.failed",
    "job.done",
    "job.failed",
    "budget.reached",
    "schedule.paused",
]
_FeedEventType = Literal[
    "turn.started",
    "chat.changed",
    "note.changed",
    "memory.changed",
    "schedule.changed",
    "share.changed",
    "org.changed",
]
EventType = WebhookEventType | _FeedEventType


@dataclass(slots=True)
class EventBody:
    """What a webhook's receiver and a feed's reader are sent."""

    type: EventType
    timestamp: datetime
    data: dict[str, Any]

    @classmethod
    def of(cls, type_: EventType, timestamp: datetime, owner: str, ids: dict[str, Any]) -> Self:
        return cls(type_, timestamp, {"org": org_of(owner), "user_id": name_of(owner) or None, **ids})
