"""The Python client of Anabranch.

`Anabranch` and `AsyncAnabranch` have the same groups of methods, such as `turns`, `chats` and `notes`. With
the async one, await each call, and use `async with` and `async for` on streams and lists. Replies and events
are pydantic models from `anabranch_client.models`. Nested arguments are the `TypedDict`s of
`anabranch_client.inputs`.
"""

from anabranch_client._async.client import AsyncAnabranch
from anabranch_client._async.connection import AsyncPager
from anabranch_client._async.streams import AsyncFeed, AsyncTurnStream
from anabranch_client._base import OMIT, Omit, Page
from anabranch_client._sync.client import Anabranch
from anabranch_client._sync.connection import Pager
from anabranch_client._sync.groups import Events, Jobs, Notes, Turns
from anabranch_client._sync.routes import (
    Agents,
    Attachments,
    Audit,
    Chats,
    Feedback,
    Keys,
    Memories,
    Messages,
    Models,
    Orgs,
    Schedules,
    Shares,
    Usage,
    Users,
    Webhooks,
)
from anabranch_client._sync.streams import Feed, TurnStream
from anabranch_client.errors import AnabranchError, ApiError, JobFailed, TurnFailed, Unreachable, WaitTimeout
from anabranch_client.events import TurnEvent, UnknownEvent

__all__ = [  # noqa: RUF022 (the reference page lists them in this order)
    "Anabranch",
    "AsyncAnabranch",
    "Turns",
    "TurnStream",
    "Chats",
    "Messages",
    "Attachments",
    "Notes",
    "Memories",
    "Schedules",
    "Shares",
    "Feedback",
    "Events",
    "Feed",
    "Jobs",
    "Agents",
    "Models",
    "Orgs",
    "Users",
    "Keys",
    "Usage",
    "Audit",
    "Webhooks",
    "Pager",
    "Page",
    "AnabranchError",
    "ApiError",
    "Unreachable",
    "WaitTimeout",
    "TurnFailed",
    "JobFailed",
    "TurnEvent",
    "UnknownEvent",
    "OMIT",
    "Omit",
    "AsyncTurnStream",
    "AsyncFeed",
    "AsyncPager",
]
