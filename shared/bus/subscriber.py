"""A process's one pub/sub connection, however many listen through it."""

import asyncio
import time
from contextlib import suppress
from typing import Protocol
from uuid import uuid4

import structlog
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError

from shared.background import wait_until_set
from shared.bus.connections import REDIS_SECONDS, using_redis
from shared.errors import Unavailable

log = structlog.get_logger()

_ECHO_SECONDS = 2
_SILENCE_SECONDS = 6
_RECONNECT_SECONDS = 0.25


class Listener(Protocol):
    """The connection's one reader calls these methods, so neither may wait."""

    def on_subscribed(self) -> None:
        """Messages come from now on; earlier ones may have been missed. A reconnect calls it again."""

    def on_message(self, data: bytes) -> None: ...


class Subscriber:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._echo_channel = f"anabranch:echo:{uuid4()}".encode()
        self._listeners: dict[bytes, set[Listener]] = {self._echo_channel: set()}
        self._confirmed: set[bytes] = set()
        self._changed: set[bytes] = set()
        self._has_changes = asyncio.Event()
        self._heard_at = 0.0
        self.connected = False

    def subscribe(self, channel: bytes, listener: Listener) -> None:
        if channel not in self._listeners:
            self._listeners[channel] = set()
            self._note_change(channel)
        self._listeners[channel].add(listener)
        if channel in self._confirmed:
            listener.on_subscribed()

    def unsubscribe(self, channel: bytes, listener: Listener) -> None:
        self._listeners[channel].discard(listener)
        if not self._listeners[channel]:
            del self._listeners[channel]
            self._confirmed.discard(channel)
            self._note_change(channel)

    async def run(self) -> None:
        while True:
            connection = self._pool.make_connection()  # type: ignore[no-untyped-call]
            try:
                await self._serve(connection)
            except* (RedisError, OSError):
                if self.connected:
                    log.warning("subscriber_disconnected")
            finally:
                self.connected = False
                self._confirmed.clear()
                self._changed.clear()
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _note_change(self, channel: bytes) -> None:
        if self.connected:
            self._changed.add(channel)
            self._has_changes.set()

    async def _serve(self, connection: AbstractConnection) -> None:
        async with asyncio.timeout(REDIS_SECONDS):
            await connection.connect()  # type: ignore[no-untyped-call]
        self.connected = True
        self._heard_at = time.monotonic()
        for channel in self._listeners:
            self._note_change(channel)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._read(connection))
            group.create_task(self._write(connection))
            group.create_task(self._send_echoes())

    async def _send_echoes(self) -> None:
        """Publish to ourselves through the primary. A ping would also be answered by a former primary."""
        redis = Redis(connection_pool=self._pool)
        while True:
            await asyncio.sleep(_ECHO_SECONDS)
            with suppress(Unavailable):
                async with using_redis(), redis.pipeline(transaction=False) as pipe:
                    # The deletion is a write, which takes the pool's connection to the primary.
                    pipe.delete(self._echo_channel)
                    pipe.publish(self._echo_channel, "")
                    await pipe.execute()

    async def _read(self, connection: AbstractConnection) -> None:
        while True:
            reply = await connection.read_response(push_request=True)
            if reply[0] == b"message":
                self._heard_at = time.monotonic()
                for listener in self._listeners.get(reply[1], ()):
                    listener.on_message(reply[2])
            elif reply[0] == b"subscribe" and reply[1] in self._listeners:
                self._confirmed.add(reply[1])
                for listener in self._listeners[reply[1]]:
                    listener.on_subscribed()

    async def _write(self, connection: AbstractConnection) -> None:
        while True:
            await wait_until_set(self._has_changes, 1)
            self._has_changes.clear()
            changed, self._changed = self._changed, set()
            commands = [("SUBSCRIBE" if name in self._listeners else "UNSUBSCRIBE", name) for name in changed]
            # The driver would reconnect unasked, and without our subscriptions.
            if not connection.is_connected or time.monotonic() - self._heard_at > _SILENCE_SECONDS:
                # The pool's idle connections may lead to the same server, where reads would find nothing new.
                await self._pool.disconnect(inuse_connections=False)
                raise ConnectionError
            if commands:
                async with asyncio.timeout(REDIS_SECONDS):
                    await connection.send_packed_command(connection.pack_commands(commands))
