"""A Redis Cluster on loopback, whose slots can be moved and whose primaries can be killed."""

import asyncio
import secrets
from contextlib import asynccontextmanager

from redis import RedisError
from redis.asyncio import Redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from anabranch.local.folders import make_private, write_private
from anabranch.local.ports import LOOPBACK, free_port
from anabranch.local.redis import Redis as RedisServer
from tests.support.waiting import eventually

PRIMARIES = 3


class Member(RedisServer):
    def __init__(self, folder, password):
        write_private(make_private(folder) / "password", password)
        self.gossip_port = free_port()
        config = [
            *("cluster-enabled yes", f"cluster-port {self.gossip_port}", "cluster-node-timeout 1500"),
            *(f"masterauth {password}", "repl-diskless-sync-delay 0", "cluster-replica-validity-factor 0"),
            # Otherwise one primary's failure stops all slots, and a replica may go over to another primary.
            *("cluster-require-full-coverage no", "cluster-allow-replica-migration no"),
        ]
        super().__init__(folder, config=config)
        self.client = Redis.from_url(self.url, decode_responses=True, socket_timeout=5)

    async def cluster(self, *words):
        return await self.client.execute_command("CLUSTER", *words)


class RedisCluster:
    """`async with RedisCluster(folder) as cluster`: three primaries, each with a replica unless told."""

    def __init__(self, folder, replicas=True):
        self._password = secrets.token_hex(16)
        count = PRIMARIES * (2 if replicas else 1)
        self.members = [Member(folder / f"node-{number}", self._password) for number in range(count)]
        self.url = self.members[0].url

    async def __aenter__(self):
        try:
            await self._form()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        for member in self.members:
            await member.client.aclose()
        await asyncio.gather(*(asyncio.to_thread(member.stop) for member in self.members))

    async def holders(self, slot):
        """Gives the slot's primary and then its replicas."""
        by_port = {member.port: member for member in self.members}
        ranges = await next(each for each in self.members if each.running).cluster("SLOTS")
        return next(
            [by_port[each[1]] for each in servers] for low, high, *servers in ranges if low <= slot <= high
        )

    async def primaries(self):
        running = [member for member in self.members if member.running]
        return [member for member in running if (await member.client.role())[0] == "master"]

    @asynccontextmanager
    async def moving(self, slot, source, target):
        """Moves a slot as `redis-cli --cluster reshard` does. Within the block only its keys have moved."""
        await target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        await source.cluster("SETSLOT", slot, "MIGRATING", target.id)
        while keys := await source.cluster("GETKEYSINSLOT", slot, 100):
            await source.client.migrate(
                LOOPBACK, target.port, keys, 0, 5000, replace=True, auth=self._password
            )
        yield
        others = [each for each in await self.primaries() if each not in (source, target)]
        for member in (target, source, *others):
            await member.cluster("SETSLOT", slot, "NODE", target.id)

    async def is_whole(self):
        """Tells whether all members are up, agree on the slots, and have their replicas in step."""
        try:
            views = set()
            for member in self.members:
                ranges = await member.cluster("SLOTS")
                views.add(tuple((low, high, servers[0][1], len(servers)) for low, high, *servers in ranges))
                role = await member.client.role()
                is_in_step = role[0] == "master" or role[3] == "connected"
                if not is_in_step or "cluster_state:ok" not in await member.cluster("INFO"):
                    return False
        except RedisError:
            return False
        return len(views) == 1 and {each[3] for each in views.pop()} == {len(self.members) // PRIMARIES}

    async def _form(self):
        await asyncio.gather(*(asyncio.to_thread(member.start) for member in self.members))
        primaries, replicas = self.members[:PRIMARIES], self.members[PRIMARIES:]
        for number, member in enumerate(self.members):
            member.id = await member.cluster("MYID")
            await member.cluster("SET-CONFIG-EPOCH", number + 1)
        for number, member in enumerate(primaries):
            low, end = (REDIS_CLUSTER_HASH_SLOTS * each // PRIMARIES for each in (number, number + 1))
            await member.cluster("ADDSLOTSRANGE", low, end - 1)
        for number, member in enumerate(self.members):
            for other in self.members[:number]:
                await member.cluster("MEET", LOOPBACK, other.port, other.gossip_port)
        for replica, primary in zip(replicas, primaries, strict=False):

            async def has_met(replica=replica, primary=primary):
                return primary.id in await replica.cluster("NODES")

            await eventually(has_met)
            await replica.cluster("REPLICATE", primary.id)
            # A replica is listed with its slots only once it has copied something.
            await primary.client.config_set("repl-ping-replica-period", 1)
        await eventually(self.is_whole, seconds=30)
