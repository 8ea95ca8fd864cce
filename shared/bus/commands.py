"""Sends commands to the nodes that hold their keys, and follows a key that has moved."""

import asyncio
import hashlib
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError, ReadOnlyError, ResponseError

from shared.bus.connections import REDIS_SECONDS, using_redis
from shared.bus.nodes import Arguments, Node, Nodes
from shared.errors import Unavailable

_TRIES = 5
_MOVE_PAUSE = 0.005


@dataclass(slots=True)
class Command:
    key: bytes
    arguments: Arguments
    script: "Script | None" = None
    # The node that a redirection named, and whether the key's slot is still migrating there.
    node: Node | None = None
    is_asking: bool = False
    # What came of it: the reply, or an error.
    outcome: Any = None

    async def reply(self) -> Any:
        """Returns the command's reply or raises its error, which is `Unavailable` if Redis is at fault."""
        if isinstance(self.outcome, Exception):
            async with using_redis():
                raise self.outcome
        return self.outcome


class Script:
    def __init__(self, name: str) -> None:
        self.source = (files("shared.bus") / name).read_bytes()
        self._digest = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()

    def call(self, keys: list[bytes], *arguments: bytes | str | int) -> Command:
        return Command(keys[0], ("EVALSHA", self._digest, len(keys), *keys, *arguments), self)


def command(name: str, key: bytes, *arguments: bytes | str | int) -> Command:
    return Command(key, (name, key, *arguments))


def publishing(nodes: Nodes) -> str:
    """Returns PUBLISH, or SPUBLISH in a cluster, where PUBLISH would send each message to every node."""
    return "SPUBLISH" if nodes.is_cluster else "PUBLISH"


async def execute(nodes: Nodes, *commands: Command, seconds: float = REDIS_SECONDS) -> list[Any]:
    """Returns the commands' replies, or raises the first error among them."""
    await send(nodes, list(commands), seconds)
    return [await each.reply() for each in commands]


async def send(nodes: Nodes, commands: list[Command], seconds: float) -> None:
    """Sends the commands in one round trip for each node, and sets each `outcome` to a reply or an error."""
    deadline = asyncio.get_running_loop().time() + seconds
    for tries in range(_TRIES):
        by_node: dict[Node, list[Command]] = defaultdict(list)
        for each in commands:
            by_node[each.node or nodes.node_for(each.key)].append(each)
        exchanges = [_exchange(nodes, node, its_own, deadline) for node, its_own in by_node.items()]
        await (exchanges[0] if len(exchanges) == 1 else asyncio.gather(*exchanges))
        commands = [
            each
            for node, its_own in by_node.items()
            for each in its_own
            if isinstance(each.outcome, ResponseError) and _prepare_to_repeat(nodes, node, each)
        ]
        if not commands:
            return
        await asyncio.sleep(tries * _MOVE_PAUSE)


async def _exchange(nodes: Nodes, node: Node, commands: list[Command], deadline: float) -> None:
    lines: list[Arguments] = []
    places = []
    for each in commands:
        if each.is_asking:
            lines.append(("ASKING",))
        places.append(len(lines))
        lines.append(each.arguments)
    try:
        if node.is_unavailable:
            raise Unavailable("Redis")
        async with using_redis(deadline - asyncio.get_running_loop().time()):
            replies = await node.exchange(lines)
    except Unavailable as error:
        node.is_unavailable = node.is_shard
        nodes.refresh_soon()
        replies = [error] * len(lines)
    for each, place in zip(commands, places, strict=True):
        each.outcome = replies[place]


def _prepare_to_repeat(nodes: Nodes, node: Node, refused: Command) -> bool:
    """Adapts a command to a redirection or a missing script. Returns whether to send it again."""
    if isinstance(refused.outcome, NoScriptError) and refused.script:
        refused.arguments = ("EVAL", refused.script.source, *refused.arguments[2:])
        return True
    code, *details = str(refused.outcome).split()
    if code in ("MOVED", "ASK"):
        host, _, port = details[1].rpartition(":")
        refused.node, refused.is_asking = nodes.shard_at(host or node.host, int(port)), code == "ASK"
    if code in ("MOVED", "CLUSTERDOWN", "CROSSSLOT"):
        nodes.refresh_soon()
    return code in ("MOVED", "ASK", "TRYAGAIN") or isinstance(refused.outcome, ReadOnlyError)
