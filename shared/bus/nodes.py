"""The Redis servers that carry turns' events, and which one holds a key. A lone Redis is one node."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import hiredis
import structlog
from redis.asyncio.connection import AbstractConnection
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import ConnectionError, ReadOnlyError, ResponseError

from shared.background import wait_until_set
from shared.bus.connections import connection_pool, using_redis
from shared.errors import Unavailable, is_closed_socket

log = structlog.get_logger()

Arguments = tuple[bytes | str | int, ...]

_CONNECTIONS = 8
_ASK_SECONDS = 1
_WATCH_SECONDS = 2
_LEAST_PAUSE = 0.1


class Node:
    def __init__(self, url: str | None, *, cluster_host: str | None = None) -> None:
        """`cluster_host` is set for a node of a cluster. It is the host that the operator configured."""
        self._pool = connection_pool(url, _CONNECTIONS, cluster_host)
        self._idle: list[AbstractConnection] = []
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self.host = urlsplit(url or "").hostname or ""
        self.is_shard = cluster_host is not None
        # A shard that has not answered is skipped until it does, so that it holds up no other.
        self.is_unavailable = False

    def new_connection(self) -> AbstractConnection:
        """Returns a connection that opens when it is first used. The caller must close it."""
        return self._pool.make_connection()  # type: ignore[no-any-return,no-untyped-call]

    async def exchange(self, commands: list[Arguments]) -> list[Any]:
        """Sends the commands in one round trip, and returns their replies. Error replies are not raised.

        The commands must be safe to repeat: if the server has closed an idle connection, they are sent again
        on a new one. Checking the connection first, as the driver's pool does, costs more than the exchange.
        """
        async with self._slots:
            if self._idle:
                try:
                    return await self._exchange_on(self._idle.pop(), commands)
                except (ConnectionError, RuntimeError) as error:
                    if isinstance(error, RuntimeError) and not is_closed_socket(error):
                        raise
            return await self._exchange_on(self.new_connection(), commands)

    async def close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def _exchange_on(self, connection: AbstractConnection, commands: list[Arguments]) -> list[Any]:
        replies: list[Any] = []
        try:
            # The driver's own packing is written in Python, and a flush has a key for every turn.
            await connection.send_packed_command(b"".join(map(hiredis.pack_command, commands)))  # type: ignore[arg-type]
            for _ in commands:
                try:
                    replies.append(await connection.read_response())
                except ResponseError as error:
                    replies.append(error)
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        self._idle.append(connection)
        # After a failover the old primary keeps its connections. A new one leads to the new primary.
        if any(isinstance(each, ReadOnlyError) for each in replies):
            await self.close_idle()
        return replies


class Nodes:
    """Maps keys to Redis nodes. The server at the URL is the only node until it reports a cluster's slots."""

    def __init__(self, url: str | None) -> None:
        self._url = url or ""
        self._seed = Node(url)
        self._shards: dict[tuple[str, int], Node] = {}
        self._ranges: list[Any] = []
        self._slot_nodes: list[Node] = []
        self._needs_refresh = asyncio.Event()
        self.primaries = {self._seed}
        self.on_change: Callable[[], None] = lambda: None

    @property
    def is_cluster(self) -> bool:
        return bool(self._slot_nodes)

    def node_for(self, key: bytes) -> Node:
        return self._slot_nodes[key_slot(key)] if self._slot_nodes else self._seed

    def shard_at(self, host: str, port: int) -> Node:
        if (host, port) not in self._shards:
            parts = urlsplit(self._url)
            credentials, at, _ = parts.netloc.rpartition("@")
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            url = parts._replace(netloc=f"{credentials}{at}{address}").geturl()
            self._shards[host, port] = Node(url, cluster_host=self._seed.host)
        return self._shards[host, port]

    def refresh_soon(self) -> None:
        """Asks `watch` to read the cluster's slots again soon."""
        self._needs_refresh.set()

    async def watch(self) -> None:
        """Reads the cluster's slots at intervals, since a failover moves them without notifying clients."""
        while True:
            await asyncio.sleep(_LEAST_PAUSE)
            await wait_until_set(self._needs_refresh, _WATCH_SECONDS)
            self._needs_refresh.clear()
            await asyncio.gather(
                self.read_slots(), *(self._ask(node) for node in self.primaries if node.is_unavailable)
            )

    async def read_slots(self) -> None:
        shards = [node for node in self._shards.values() if not node.is_unavailable]
        for node in [*random.sample(shards, len(shards)), self._seed]:
            if (ranges := await self._ask(node)) is not None:
                if isinstance(ranges, list) and ranges and ranges != self._ranges:
                    await self._adopt(ranges, node.host)
                return

    async def close(self) -> None:
        for node in (self._seed, *self._shards.values()):
            await node.close_idle()

    async def _ask(self, node: Node) -> list[Any] | ResponseError | None:
        """Returns the node's CLUSTER SLOTS reply, an error outside a cluster, or None if it is down."""
        ranges = None
        with suppress(Unavailable):
            async with using_redis(_ASK_SECONDS):
                (ranges,) = await node.exchange([("CLUSTER", "SLOTS")])
        node.is_unavailable = node.is_shard and ranges is None
        return ranges

    async def _adopt(self, ranges: list[Any], asked_host: str) -> None:
        slot_nodes, members = [self._seed] * REDIS_CLUSTER_HASH_SLOTS, set()
        for first, last, *servers in ranges:
            # The primary comes first. A server without a name is at the host that was asked.
            nodes = [self.shard_at(host.decode() if host else asked_host, port) for host, port, *_ in servers]
            slot_nodes[first : last + 1] = [nodes[0]] * (last + 1 - first)
            members.update(nodes)
        gone = [
            self._shards.pop(address) for address, node in list(self._shards.items()) if node not in members
        ]
        self._ranges = ranges
        if slot_nodes != self._slot_nodes:
            primaries = set(slot_nodes)
            if primaries != self.primaries:
                log.info("event_bus_primaries_changed", primaries=len(primaries))
            self._slot_nodes, self.primaries = slot_nodes, primaries
            self.on_change()
        for node in gone:
            await node.close_idle()
