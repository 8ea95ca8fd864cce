"""A process's pub/sub connections: one for each primary, however many listen through it."""

import asyncio
import time
from contextlib import suppress
from typing import Protocol
from uuid import uuid4

import structlog
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError, ResponseError

from shared.background import cancel_all, wait_until_set
from shared.bus.connections import using_redis
from shared.bus.nodes import Node, Nodes
from shared.errors import Unavailable

log = structlog.get_logger()

_ECHO_SECONDS = 2
_SILENCE_SECONDS = 6
_RECONNECT_SECONDS = 0.25
_ASK_AGAIN_SECONDS = 1


class Listener(Protocol):
    """Receives a channel's messages. The methods run in the read loop, so they must not block."""

    def on_subscribed(self) -> None:
        """Called on subscribing, and after each reconnect. Earlier messages may have been missed."""

    def on_message(self, data: bytes) -> None: ...


class Subscriber:
    """Keeps each channel subscribed at the primary that holds its slot."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._by_node = {node: _NodeSubscriber(nodes, node) for node in nodes.primaries}
        self._subscriber_of: dict[bytes, _NodeSubscriber] = {}
        self._slots_moved = asyncio.Event()
        nodes.on_change = self._follow_slots

    def subscribe(self, channel: bytes, listener: Listener) -> None:
        if channel not in self._subscriber_of:
            self._subscriber_of[channel] = self._by_node[self._nodes.node_for(channel)]
            self._subscriber_of[channel].add(channel, set())
        subscriber = self._subscriber_of[channel]
        subscriber.listeners[channel].add(listener)
        if channel in subscriber.confirmed:
            listener.on_subscribed()

    def unsubscribe(self, channel: bytes, listener: Listener) -> None:
        listeners = self._subscriber_of[channel].listeners[channel]
        listeners.discard(listener)
        if not listeners:
            self._subscriber_of.pop(channel).remove(channel)

    async def run(self) -> None:
        tasks: dict[_NodeSubscriber, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            try:
                while True:
                    self._slots_moved.clear()
                    wanted = set(self._by_node.values())
                    tasks |= {
                        subscriber: group.create_task(subscriber.run())
                        for subscriber in wanted - tasks.keys()
                    }
                    await cancel_all(*(tasks.pop(subscriber) for subscriber in tasks.keys() - wanted))
                    await self._slots_moved.wait()
            finally:
                await cancel_all(*tasks.values())

    def _follow_slots(self) -> None:
        nodes = self._nodes
        self._by_node = {
            node: self._by_node.get(node) or _NodeSubscriber(nodes, node) for node in nodes.primaries
        }
        for channel, old in self._subscriber_of.items():
            if (new := self._by_node[nodes.node_for(channel)]) is not old:
                new.add(channel, old.remove(channel))
                self._subscriber_of[channel] = new
        self._slots_moved.set()


class _NodeSubscriber:
    """The pub/sub connection to one Redis node. It reconnects and subscribes again whenever it breaks."""

    def __init__(self, nodes: Nodes, node: Node) -> None:
        self._nodes, self._node = nodes, node
        self._subscribe, self._unsubscribe = (
            (b"ssubscribe", b"sunsubscribe") if node.is_shard else (b"subscribe", b"unsubscribe")
        )
        self._echo_channel = f"anabranch:echo:{uuid4()}".encode()
        self.listeners: dict[bytes, set[Listener]] = {} if node.is_shard else {self._echo_channel: set()}
        self.confirmed: set[bytes] = set()
        self._changed: set[bytes] = set()
        self._has_changes = asyncio.Event()
        self._heard_at = 0.0
        self._is_connected = False

    def add(self, channel: bytes, listeners: set[Listener]) -> None:
        self.listeners[channel] = listeners
        self._note_change(channel)

    def remove(self, channel: bytes) -> set[Listener]:
        self.confirmed.discard(channel)
        self._note_change(channel)
        return self.listeners.pop(channel)

    async def run(self) -> None:
        while True:
            connection = self._node.new_connection()
            try:
                await self._serve(connection)
            except* (RedisError, OSError, Unavailable):
                self._nodes.refresh_soon()
                if self._is_connected:
                    log.warning("subscriber_disconnected")
            finally:
                self._is_connected = False
                self.confirmed.clear()
                self._changed.clear()
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _note_change(self, channel: bytes) -> None:
        if self._is_connected:
            self._changed.add(channel)
            self._has_changes.set()

    async def _serve(self, connection: AbstractConnection) -> None:
        async with using_redis():
            await connection.connect()  # type: ignore[no-untyped-call]
        self._is_connected = True
        self._heard_at = time.monotonic()
        for channel in self.listeners:
            self._note_change(channel)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._read(connection))
            group.create_task(self._write(connection))
            if not self._node.is_shard:
                group.create_task(self._send_echoes())

    async def _send_echoes(self) -> None:
        """Checks the connection by publishing to it through the primary. A demoted one answers pings too."""
        while True:
            await asyncio.sleep(_ECHO_SECONDS)
            with suppress(Unavailable):
                async with using_redis():
                    # The deletion is a write, whose refusal makes the node connect to the new primary.
                    await self._node.exchange(
                        [("DEL", self._echo_channel), ("PUBLISH", self._echo_channel, "")]
                    )

    async def _read(self, connection: AbstractConnection) -> None:
        while True:
            try:
                reply = await connection.read_response(push_request=True)
            except ResponseError:
                if not self._node.is_shard:
                    raise
                # A channel's slot has moved, or the cluster is down. The channel stays unconfirmed.
                self._nodes.refresh_soon()
                continue
            kind, channel = reply[0], reply[1]
            if kind in (b"message", b"smessage"):
                self._heard_at = time.monotonic()
                for listener in self.listeners.get(channel, ()):
                    listener.on_message(reply[2])
            elif kind == self._subscribe and channel in self.listeners:
                self.confirmed.add(channel)
                for listener in self.listeners[channel]:
                    listener.on_subscribed()
            elif kind == self._unsubscribe and channel in self.confirmed:
                # A shard sends this unasked when the channel's slot has left it.
                self.confirmed.discard(channel)
                self._nodes.refresh_soon()
            elif self._node.is_shard:
                self._heard_at = time.monotonic()

    async def _write(self, connection: AbstractConnection) -> None:
        asked_again_at = time.monotonic()
        while True:
            await wait_until_set(self._has_changes, _ASK_AGAIN_SECONDS)
            self._has_changes.clear()
            changed, self._changed = self._changed, set()
            commands: list[tuple[bytes, ...]] = []
            if self._node.is_shard and time.monotonic() - asked_again_at >= _ASK_AGAIN_SECONDS:
                asked_again_at = time.monotonic()
                changed |= self.listeners.keys() - self.confirmed
                # A ping will do here, since the slots tell of a failover.
                commands.append((b"ping",))
            commands += [
                (self._subscribe if name in self.listeners else self._unsubscribe, name) for name in changed
            ]
            # The driver would reconnect unasked, and without our subscriptions.
            if not connection.is_connected or time.monotonic() - self._heard_at > _SILENCE_SECONDS:
                # The node's idle connections may lead to the same server, where reads would find nothing new.
                await self._node.close_idle()
                raise ConnectionError
            if commands:
                async with using_redis():
                    await connection.send_packed_command(connection.pack_commands(commands))
