"""What streams and turns cost in memory, connections, CPU and Redis traffic."""

import asyncio
from contextlib import AsyncExitStack

import psutil
from prometheus_client.parser import text_string_to_metric_families
from redis.asyncio import Redis

from benchmarks.ours import METRICS_TOKEN, Ours, cpu_seconds, cpu_seconds_since, run_ours
from benchmarks.rig import Rig
from tests.support.processes import ServiceProcess

MB = 1e6
_BATCH = 50


async def quiet_streams(rig: Rig, count: int = 5000) -> None:
    """Each stream is a running turn, whose model has said one token and then thinks."""
    settings = {"worker_turns": count, "model_silence_seconds": 900}
    async with run_ours(rig, "gateway", "worker", **settings) as ours, AsyncExitStack() as open_streams:
        services, levels = {each.kind: psutil.Process(each.pid) for each in ours.cluster.processes}, []
        orders = []

        async def open_stream() -> None:
            orders.append(order := rig.order(1, hold=True))
            response = await open_streams.enter_async_context(await ours.asker()(rig.http, order.message))
            await response.content.readuntil(b"answer_delta")

        for batches in (1, count // _BATCH - 1):
            for _ in range(batches):
                await asyncio.gather(*(open_stream() for _ in range(_BATCH)))
            sizes = {kind: process.memory_info().rss for kind, process in services.items()}
            levels.append((sizes, await _connections(ours)))
        before = cpu_seconds(ours.pids)
        await asyncio.sleep(10)
        shares = {name: seconds / 10 for name, seconds in cpu_seconds_since(before, ours.pids).items()}
        assert not any(order.hung_up.is_set() for order in orders), "some turns did not last"
    (few_bytes, few), (many_bytes, many) = levels
    sizes = {kind: (many_bytes[kind] - few_bytes[kind]) / (count - _BATCH) / 1000 for kind in services}
    print(f"{count:,} quiet streams: {sum(sizes.values()):.1f} KB each, {sum(shares.values()):.0%} of a core")
    print("  " + ", ".join(f"{kind} {size:.1f} KB" for kind, size in sizes.items()))
    print("  " + ", ".join(f"{name} {share:.1%}" for name, share in shares.items()))
    print(f"  connections at {_BATCH}: {few}; at {count:,}: {many}")


async def long_answers(rig: Rig) -> None:
    async with run_ours(rig, "gateway", "worker") as ours:
        await rig.first_token_ms(ours.asker(), turns=5)
        short, long = [await _cost(rig, ours, streams=10, tokens=tokens) for tokens in (400, 4000)]
    cpu, traffic = (more / less for more, less in zip(long, short, strict=True))
    print(
        f"an answer of 4,000 tokens against 400: {cpu:.1f} times the CPU, {traffic:.1f} times the Redis bytes"
    )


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


async def _cost(rig: Rig, ours: Ours, streams: int, tokens: int) -> tuple[float, int]:
    """Returns the seconds of CPU and the bytes of Redis traffic that these streams take."""

    async def traffic() -> int:
        async with Redis.from_url(ours.stores.redis.url) as redis:
            info = await redis.info("stats")
        return int(info["total_net_input_bytes"] + info["total_net_output_bytes"])

    traffic_before, cpu_before = await traffic(), cpu_seconds(ours.pids)
    await rig.streams(ours.asker(), streams, tokens)
    return sum(cpu_seconds_since(cpu_before, ours.pids).values()), await traffic() - traffic_before


async def _connections(ours: Ours) -> dict[str, int]:
    """Less the one that asks."""
    async with Redis.from_url(ours.stores.redis.url) as redis:
        clients = len(await redis.client_list())
    sessions = await ours.sql.fetchval(
        "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    )
    return {"Redis": clients - 1, "Postgres": sessions - 1}


async def _levels(ours: Ours, process: ServiceProcess) -> str:
    """The least of a few looks, since a service's own background tasks come and go."""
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
