"""What streams and turns cost in memory, connections, Redis traffic and Postgres writes."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

import psutil
from prometheus_client.parser import text_string_to_metric_families
from redis.asyncio import Redis

from benchmarks.ours import METRICS_TOKEN, Ours, cpu_seconds, run_ours
from benchmarks.rig import Rig
from tests.support.processes import ServiceProcess

MB = 1e6


async def quiet_streams(rig: Rig) -> None:
    """Each stream is a turn of its own that waits in the queue, so that only the gateway is at work."""
    async with run_ours(rig, "gateway", queue_seconds=900) as ours, AsyncExitStack() as open_streams:
        gateway, ask, levels = psutil.Process(ours.cluster.of("gateway")[0].pid), ours.asker(), []

        async def open_stream() -> None:
            response = await open_streams.enter_async_context(await ask(rig.http, "wait"))
            await response.content.readuntil(b"turn_started")

        for batches in (1, 99):
            for _ in range(batches):
                await asyncio.gather(*(open_stream() for _ in range(50)))
            levels.append((gateway.memory_info().rss, await _connections(ours)))
        before = cpu_seconds([gateway.pid])
        await asyncio.sleep(10)
        share = (cpu_seconds([gateway.pid]) - before) / 10
    (few_bytes, few), (many_bytes, many) = levels
    print(f"5,000 quiet streams: {(many_bytes - few_bytes) / 4950 / 1000:.1f} KB each, {share:.0%} of a core")
    print(f"  connections at 50: {few}; at 5,000: {many}")


async def long_answers(rig: Rig) -> None:
    async with run_ours(rig, "gateway", "worker") as ours:
        await rig.first_token_ms(ours.asker(), turns=5)
        short, long = [await _cost(rig, ours, streams=10, tokens=tokens) for tokens in (400, 4000)]
    cpu, traffic = sum(long.cpu.values()) / sum(short.cpu.values()), long.redis_bytes / short.redis_bytes
    print(
        f"an answer of 4,000 tokens against 400: {cpu:.1f} times the CPU, {traffic:.1f} times the Redis bytes"
    )


async def sizing(rig: Rig) -> None:
    streams, tokens = 150, 400
    async with run_ours(rig, "gateway", "worker") as ours:
        await _cost(rig, ours, streams=20, tokens=10)
        cost = await _cost(rig, ours, streams, tokens)
        short = await _cost(rig, ours, streams, tokens=1)
    print(
        f"{streams} streams of {tokens} tokens at 50 a second, for each turn (and for a turn of one token):"
    )
    for name, seconds in cost.cpu.items():
        print(f"  {name}: {seconds / streams * 1000:.1f} ms of CPU ({short.cpu[name] / streams * 1000:.1f})")
    traffic, kept, wal = (
        size / streams / 1000 for size in (cost.redis_bytes, cost.redis_kept, cost.wal_bytes)
    )
    print(f"  Redis: {traffic:.1f} KB of traffic, {kept:.1f} KB kept")
    print(f"  Postgres: {cost.commits / streams:.1f} writing commits, {wal:.1f} KB of WAL")


async def soak(rig: Rig) -> None:
    async with run_ours(rig, "gateway", "worker") as ours, Redis.from_url(ours.stores.redis.url) as redis:

        async def client(turns: int) -> None:
            for _ in range(turns):
                await rig.turn(ours.asker(), rig.order(5))

        for label, turns in (("1,000 turns to warm up", 1000), ("10,000 more", 10_000)):
            await asyncio.gather(*(client(turns // 25) for _ in range(25)))
            print(f"after {label}: connections {await _connections(ours)}")
            for process in ours.cluster.processes:
                print(f"  {process.kind}: {await _levels(ours, process)}")
        keys = [key async for key in redis.scan_iter(count=1000)]
        lasting = [key for key in keys if await redis.ttl(key) == -1]
        channels = await redis.pubsub_channels()
        print(f"  Redis: {len(keys):,} keys, {len(lasting)} without an expiry, {len(channels)} channels")


@dataclass
class _Cost:
    cpu: dict[str, float]
    redis_bytes: int
    redis_kept: int
    commits: int
    wal_bytes: int


async def _cost(rig: Rig, ours: Ours, streams: int, tokens: int) -> _Cost:
    pids = {process.kind: process.pid for process in ours.cluster.processes}
    pids |= {"Postgres": ours.stores.postgres.pid, "Redis": ours.stores.redis.pid}

    async def totals() -> list[int]:
        async with Redis.from_url(ours.stores.redis.url) as redis:
            info = await redis.info()
        written = await ours.sql.fetchrow(
            "SELECT txid_current(), CAST(pg_current_wal_lsn() - '0/0' AS bigint)"
        )
        return [info["total_net_input_bytes"] + info["total_net_output_bytes"], info["used_memory"], *written]

    before, cpu_before = await totals(), {name: cpu_seconds([pid]) for name, pid in pids.items()}
    await rig.streams(ours.asker(), streams, tokens)
    cpu = {name: cpu_seconds([pid]) - cpu_before[name] for name, pid in pids.items()}
    return _Cost(cpu, *(now - then for now, then in zip(await totals(), before, strict=True)))


async def _connections(ours: Ours) -> dict[str, int]:
    """Less the one that asks."""
    async with Redis.from_url(ours.stores.redis.url) as redis:
        clients = len(await redis.client_list())
    sessions = await ours.sql.fetchval(
        "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    )
    return {"Redis": clients - 1, "Postgres": sessions - 1}


async def _levels(ours: Ours, process: ServiceProcess) -> str:
    """The least of a few looks, since a service's own chores come and go."""
    looks = []
    for _ in range(5):
        await asyncio.sleep(0.3)
        page = await ours.cluster.http.get(
            f"{process.url}/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}"}
        )
        looks.append(
            {
                each.name: each.samples[0].value
                for each in text_string_to_metric_families(page.text)
                if each.samples
            }
        )
    memory, tasks, files = (
        min(look[name] for look in looks)
        for name in ("process_resident_memory_bytes", "anabranch_tasks", "process_open_fds")
    )
    return f"{memory / MB:.1f} MB, {tasks:g} tasks, {files:g} open files"
