"""Emits events for webhooks and feeds. Triggers emit `job.changed` and those of turns, chats and budgets."""

from sqlalchemy import ColumnElement, Insert, Select, delete, func, literal, select, text, true
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.columns import Json
from shared.db.engine import Database
from shared.db.event_tables import feed_events, feeds, webhook_subscriptions
from shared.db.tables import chats
from shared.event_types import EventType
from shared.notes.paths import COMMON, org_key_or_common
from shared.settings import Settings


async def emit(conn: AsyncConnection, type_: EventType, owner: str, **ids: object) -> None:
    """Emits an event about a user or an organisation. Call it in the transaction that causes the event.

    `owner` is an owner key. `ids` join the event's `data`, and must hold no user's text.
    """
    await conn.execute(select(func.emit_event_v1(type_, owner, literal(ids, Json))))


async def emit_chat_changed(conn: AsyncConnection, chat_id: int) -> None:
    """Emits `chat.changed` for a change that leaves the chat's own row as it is, and so fires no trigger."""
    ids = func.jsonb_build_object("chat_id", chats.c.uid)
    event = select(func.emit_event_v1("chat.changed", chats.c.user_id, ids))
    # A sub-agent's chat is in no list, so it has no events.
    await conn.execute(event.where(chats.c.id == chat_id, chats.c.parent_id.is_(None)))


async def emit_to_members(conn: AsyncConnection, type_: EventType, org: str | None) -> None:
    """Puts an event in the open feeds of an organisation's users, or of the users who are in none."""
    await conn.execute(_event_for(feeds.c.member_of == org_key_or_common(org), type_, {}))


def event_for_admins(type_: EventType, owners: list[str] | Select[str], **ids: object) -> Insert:
    """Returns a statement that puts an event in the open feeds of the admins of any of these owners."""
    return _event_for(feeds.c.administers.in_(owners), type_, ids)


def _event_for(which: ColumnElement[bool], type_: EventType, ids: dict[str, object]) -> Insert:
    events = select(feeds.c.gateway_id, feeds.c.id, literal(type_), literal(ids, Json))
    events = events.where(which, feeds.c.lease_until > func.now())
    return insert(feed_events).from_select(["gateway_id", "feed_id", "type", "ids"], events)


def org_changed(org: str | None, action: str) -> Insert:
    """Returns a statement that emits `org.changed` to the organisation's admins and to the operator."""
    owners = [org_key_or_common(org), COMMON]
    return event_for_admins("org.changed", owners, org=org, user_id=None, action=action)


async def subscribe_webhooks(db: Database, settings: Settings, *, drop_others: bool = False) -> None:
    """Tells Postgres which events the configured webhooks want, so that it stores those and no others.

    Workers, which deliver them, pass `drop_others` to end the subscriptions of webhooks that were removed.
    """
    is_replaced = true() if drop_others else webhook_subscriptions.c.webhook.in_(settings.webhooks)
    rows = [
        {"type": type_, "webhook": name} for name, each in settings.webhooks.items() for type_ in each.types
    ]
    async with db.transaction() as conn:
        # Services start side by side. This lock makes them take turns, and holds up no reader.
        await conn.execute(text("LOCK webhook_subscriptions IN EXCLUSIVE MODE"))
        await conn.execute(delete(webhook_subscriptions).where(is_replaced))
        if rows:
            await conn.execute(insert(webhook_subscriptions), rows)
