"""What `--cluster` adds: PgBouncer before Postgres, a Redis Cluster for events, and the faults of both."""

import asyncio
from signal import SIGKILL

import psutil
from redis.crc import key_slot

from shared.background import in_background
from tests.chaos.faults import Faults
from tests.support.pgbouncer import PgBouncer
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually

MEND_SECONDS = 60
SLOTS_A_RESHARDING = 30


async def start_pooler_and_cluster(stack, folder, postgres):
    # The one setting that is no default. With the default, a restart of Postgres would take 15 s longer.
    pooler = PgBouncer(folder / "pgbouncer", postgres.url, "server_login_retry = 1")
    stack.callback(pooler.stop)
    pooler.start()
    return pooler, await stack.enter_async_context(RedisCluster(folder / "events"))


class ClusterFaults(Faults):
    def __init__(self, pooler, events, *others):
        super().__init__(*others)
        self._pooler, self._events = pooler, events
        self._pooler_is_changing = asyncio.Lock()
        self.slots_moved = 0

    async def at_random(self, until, at_once):
        async with in_background(self._keep_the_pooler_up()):
            await super().at_random(until, at_once)

    async def _keep_the_pooler_up(self):
        """Starts PgBouncer again if it has ended by itself, as any supervisor would, and says so."""
        while True:
            await asyncio.sleep(0.1)
            if not self._pooler.running and not self._pooler_is_changing.locked():
                print("PgBouncer ended by itself:", *self._pooler.log.read_text().splitlines()[-1:])
                async with self._pooler_is_changing:
                    with self._absence(self._pooler):
                        await asyncio.to_thread(self._pooler.start)

    async def _restart_the_pooler(self, pooler):
        async with self._pooler_is_changing:
            await self._take_away(pooler, 0.5)

    async def planned(self):
        await self._reshard(self._events)
        await self._fail_over(self._events, "hand over")
        await super().planned()

    def _holds_events(self, target):
        return target is self._events

    def _deck(self):
        added = [(self._events, self._fail_over, how) for how in ("kill", "pause", "hand over")]
        added += [(self._events, self._reshard), (self._events, self._wipe_a_shard)]
        deck = [*super()._deck(), *added, (self._pooler, self._restart_the_pooler)]
        return self._dice.sample(deck, len(deck))

    async def _fail_over(self, events, how):
        await eventually(events.is_whole, MEND_SECONDS)
        slot = self._dice.randrange(2**14)
        primary, replica = await events.holders(slot)

        async def has_failed_over():
            return (await replica.client.role())[0] == "master"

        if how == "hand over":
            await replica.cluster("FAILOVER", "FORCE")
            await eventually(has_failed_over, MEND_SECONDS)
        elif how == "pause":
            psutil.Process(primary.pid).suspend()
            try:
                await eventually(has_failed_over, MEND_SECONDS)
            finally:
                psutil.Process(primary.pid).resume()
        else:
            psutil.Process(primary.pid).send_signal(SIGKILL)
            await eventually(has_failed_over, MEND_SECONDS)
            await asyncio.to_thread(primary.start)
        self.dealt[f"failover ({how})"] += 1
        await eventually(events.is_whole, MEND_SECONDS)

    async def _reshard(self, events):
        """Moves the slots that turns are being read from just then. Slots at random would meet few."""
        await eventually(events.is_whole, MEND_SECONDS)
        primaries = await events.primaries()
        for _ in range(SLOTS_A_RESHARDING):
            source, target = self._dice.sample(primaries, 2)
            if channels := await source.client.pubsub_shardchannels():
                slot = key_slot(self._dice.choice(channels).encode())
                async with events.moving(slot, source, target):
                    await asyncio.sleep(self._dice.uniform(0, 0.1))
                self.slots_moved += 1
        self.dealt["resharding"] += 1

    async def _wipe_a_shard(self, events):
        await eventually(events.is_whole, MEND_SECONDS)
        await self._dice.choice(await events.primaries()).client.flushall()
        self.dealt["wipe a shard"] += 1
