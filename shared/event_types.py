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
"""The events that webhooks can be sent. The feed carries them too.

`data` holds ids and no text. It always has `org`, which is null outside an organisation, and `user_id`, which
is null for the notes in `@org/` and `common/`.

| Type | When | `data` also has |
|---|---|---|
| `turn.done`, `turn.failed`, `turn.aborted` | a turn ends | `chat_id`, `turn_id` |
| `turn.waiting` | a turn needs an approval or a client tool's result | `chat_id`, `turn_id` |
| `feedback.created` | an answer is rated, also again | `chat_id`, `turn_id`, `message_id`, `rating` |
| `note.indexed`, `note.failed` | a note stops being `pending`, also after a rebuild | `path`, `revision_id` |
| `job.done`, `job.failed` | an export, import or replay ends | `job_id`, `kind` |
| `budget.reached` | a budget is spent | `budget`, `scope` |
| `schedule.paused` | a schedule is paused, but not by its user | `schedule_id`, the reason's `code` |

In `budget.reached`, `budget` is `tokens_per_day` or `cost_per_month`, and `scope` is `user` or `org`. It
comes once for each limit and period, with the model call that spends the budget. For the deployment's default
limit, or a limit that is set below what is already spent, it comes with the first refusal.

A sub-agent's turn has no events of its own, and nor does a turn that an erasure aborts.
"""
_FeedEventType = Literal[
    "turn.started",
    "chat.changed",
    "note.changed",
    "memory.changed",
    "schedule.changed",
    "share.changed",
    "job.changed",
    "account.changed",
    "org.changed",
]
"""The events that only the feed carries.

- `turn.started`, with `chat_id` and `turn_id`: a turn is accepted, or a queued one starts.
- `chat.changed`, with `chat_id`: a chat is created, renamed, deleted, restored or erased, or its messages,
  ratings, queued turns or open calls change.
- `note.changed`, `memory.changed`, `schedule.changed` and `share.changed`: the user adds, changes or deletes
  one through its own routes. Changes by a turn or an import send only that turn's or job's events. An admin
  also gets `note.changed` when a shared note has been indexed, and a user `share.changed` when an admin
  revokes their link.
- `job.changed`, with `job_id`: an export, import or replay is added, makes progress, ends or is removed.
- `account.changed`: an admin changes the user's limits or groups, or their organisation's published agents,
  models, limits or settings.
- `org.changed`, for an organisation's admins and the operator: the audit log gets an entry, a user is added,
  or an erasure ends. Its `action` says which, such as `agent.publish` or `user.add`, and its `user_id` is
  null.
"""
EventType = WebhookEventType | _FeedEventType


@dataclass(slots=True)
class EventBody:
    """What a webhook's receiver and a feed's reader are sent."""

    type: EventType
    """What happened, such as `turn.done`."""
    timestamp: datetime
    """When it happened."""
    data: dict[str, Any]
    """The ids of what it happened to."""

    @classmethod
    def of(cls, type_: EventType, timestamp: datetime, owner: str, ids: dict[str, Any]) -> Self:
        return cls(type_, timestamp, {"org": org_of(owner), "user_id": name_of(owner) or None, **ids})
