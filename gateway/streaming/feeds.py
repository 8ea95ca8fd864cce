"""Keeps a gateway's open feeds, and hands each the events that Postgres has stored for it.

An open feed is a row with a lease. `emit_event_v1` stores an event for each such row of its user, and the
gateway takes those of all its feeds in one statement. Whenever it may have missed one, it closes the feed.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

import msgspec
from prometheus_client import Counter, Gauge
from sqlalchemy import ARRAY, Uuid, any_, delete, func, insert, literal, select, update

from gateway.auth.authenticator import User
from gateway.auth.revocations import Revocations
from gateway.streaming.sse import KEEP_ALIVE, data_line
from shared.background import every, wait_until_set
from shared.db.engine import Database
from shared.db.event_tables import feed_events, feeds
from shared.db.owner_check import admit_owner
from shared.db.user_lock import user_transaction
from shared.errors import OverLimit, Unavailable
from shared.event_types import EventBody
from shared.notes.paths import org_key_or_common
from shared.settings import Settings

_POLL_SECONDS = 0.2
_QUERY_SECONDS = 5
_RENEW_SECONDS = 5
_LEASE_END = func.now() + timedelta(seconds=20)
_IS_OPEN = feeds.c.lease_until > func.now()
_ID_OF_CHANGED = {"chat.changed": "chat_id", "job.changed": "job_id"}

_OPEN_FEEDS = Gauge("anabranch_open_feeds", "Feeds that this gateway is serving.")
_BROKEN_FEEDS = Counter("anabranch_broken_feeds", "Feeds that were closed since they may have lost events.")


class Feed:
    """One response of `GET /v1/events`."""

    def __init__(self, owner: str, settings: Settings) -> None:
        self.owner, self._settings = owner, settings
        self._backlog: list[EventBody] = []
        # The chats and jobs whose change the backlog already tells of.
        self._changed: set[str] = set()
        self._has_news = asyncio.Event()
        self._is_closed = False

    def add(self, event: EventBody) -> None:
        if field := _ID_OF_CHANGED.get(event.type):
            # The reader reloads after either, so a second that waits with the first adds nothing.
            if event.data[field] in self._changed:
                return
            self._changed.add(event.data[field])
        if len(self._backlog) < self._settings.feed_backlog:
            self._backlog.append(event)
            self._has_news.set()
        else:
            self.break_off()

    def close(self) -> None:
        self._is_closed = True
        self._has_news.set()

    def break_off(self) -> None:
        """Closes the feed because it may have lost an event."""
        if not self._is_closed:
            _BROKEN_FEEDS.inc()
        self.close()

    async def frames(self) -> AsyncIterator[bytes]:
        yield KEEP_ALIVE
        while True:
            await wait_until_set(self._has_news, self._settings.keep_alive_seconds)
            if self._is_closed:
                return
            events, self._backlog, self._changed = self._backlog, [], set()
            self._has_news.clear()
            yield b"".join(data_line(msgspec.json.encode(event)) for event in events) or KEEP_ALIVE


class Feeds:
    def __init__(self, db: Database, settings: Settings, revocations: Revocations) -> None:
        self._db, self._settings, self._revocations = db, settings, revocations
        self._gateway_id = uuid4()
        self._open: dict[UUID, Feed] = {}
        # The feeds whose rows are committed. A feed is in `_open` before that, so that it misses no event.
        self._stored: set[UUID] = set()
        self._is_leaving = False

    @asynccontextmanager
    async def open(self, user: User) -> AsyncIterator[Feed]:
        """Yields a feed that gets all the user's later events. Raises `OverLimit` if they have too many."""
        feed_id, feed = uuid4(), Feed(user.id, self._settings)
        self._open[feed_id] = feed
        expiry = asyncio.get_running_loop().call_later(self._settings.feed_seconds, feed.close)
        if self._is_leaving:
            feed.close()
        try:
            await self._store(feed_id, user)
            self._stored.add(feed_id)
            with _OPEN_FEEDS.track_inprogress(), self._revocations.watch(user, feed.close):
                yield feed
        finally:
            expiry.cancel()
            del self._open[feed_id]
            if feed_id in self._stored:
                self._stored.remove(feed_id)
                await self._forget(feed_id)

    def background_tasks(self) -> list[Coroutine[Any, Any, None]]:
        return [every(_POLL_SECONDS, self._take_events), every(_RENEW_SECONDS, self._renew)]

    def close_all(self) -> None:
        """Closes all feeds at shutdown, and any that opens later, so that their readers go elsewhere."""
        self._is_leaving = True
        for feed in self._open.values():
            feed.close()

    async def _store(self, feed_id: UUID, user: User) -> None:
        owner, most = user.id, self._settings.user_feeds
        member_of = org_key_or_common(user.org)
        administers = member_of if user.admin else None
        async with user_transaction(self._db, owner) as conn:
            await admit_owner(conn, owner)
            count = select(func.count()).where(feeds.c.reader == owner, _IS_OPEN)
            if (await conn.execute(count)).scalar_one() >= most:
                message = f"You may have {most} feeds open at once. Close one, and try again."
                raise OverLimit("feed_limit", message, retry_after=5, setting="ANABRANCH_USER_FEEDS")
            row = {"id": feed_id, "reader": owner, "gateway_id": self._gateway_id, "lease_until": _LEASE_END}
            await conn.execute(insert(feeds).values(**row, member_of=member_of, administers=administers))

    async def _forget(self, feed_id: UUID) -> None:
        # If this fails, the row's lease runs out.
        with suppress(Unavailable):
            async with self._db.burst_slot(), self._db.connection(seconds=_QUERY_SECONDS) as conn:
                await conn.execute(delete(feeds).where(feeds.c.id == feed_id))

    async def _take_events(self) -> None:
        if not self._open:
            return
        take = delete(feed_events).where(feed_events.c.gateway_id == self._gateway_id).returning(feed_events)
        try:
            async with self._db.connection(seconds=_QUERY_SECONDS) as conn:
                rows = (await conn.execute(take)).all()
        except Exception:
            # The events may have been deleted, and only the reply lost.
            for each in self._open.values():
                each.break_off()
            raise
        for row in sorted(rows, key=lambda row: row.id):
            if feed := self._open.get(row.feed_id):
                feed.add(EventBody.of(row.type, row.created_at, feed.owner, row.ids))

    async def _renew(self) -> None:
        """Renews the feeds' leases, and closes each feed whose lease had run out or whose row is gone."""
        if not (expected := set(self._stored)):
            return
        is_ours = feeds.c.id == any_(literal(list(expected), ARRAY(Uuid)))
        renew = update(feeds).where(is_ours, _IS_OPEN).values(lease_until=_LEASE_END)
        async with self._db.connection(seconds=_QUERY_SECONDS) as conn:
            renewed = set(await conn.scalars(renew.returning(feeds.c.id)))
        for feed_id in (expected - renewed) & self._stored:
            self._open[feed_id].break_off()
