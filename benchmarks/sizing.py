"""What one turn among many costs each process and store, beside the last release."""

from collections import defaultdict
from statistics import median

from redis.asyncio import Redis

from benchmarks.lived_in import TOKENS, LivedIn
from benchmarks.ours import RELEASE, RELEASE_COMMIT, Ours, run_ours
from benchmarks.report import print_table, ratio_of_runs
from benchmarks.returning_user import native_users
from benchmarks.rig import Rig

STREAMS = 150


async def cost_of_a_turn(rig: Rig, runs: int) -> None:
    async with (
        run_ours(rig, "gateway", "worker") as checkout,
        run_ours(rig, "gateway", "worker", commit=RELEASE_COMMIT) as release,
    ):
        new: dict[str, list[float]] = defaultdict(list)
        old: dict[str, list[float]] = defaultdict(list)
        systems = [
            (name, ours, LivedIn(rig, native_users(rig, ours)), costs)
            for name, ours, costs in (("Anabranch", checkout, new), (RELEASE, release, old))
        ]
        for run in range(1, runs + 1):
            for name, ours, users, costs in systems:
                measured = await _measure(ours, users)
                print(f"run {run}, {name}:", "; ".join(f"{key} {cost:.1f}" for key, cost in measured.items()))
                for key, cost in measured.items():
                    costs[key].append(cost)
    print_table(
        [f"one of {STREAMS} turns of {TOKENS} tokens", "Anabranch", RELEASE, "ratio (each run)"],
        (
            [key, f"{median(new[key]):.1f}", f"{median(old[key]):.1f}", ratio_of_runs(new[key], old[key])]
            for key in new
        ),
    )


async def _measure(ours: Ours, users: LivedIn) -> dict[str, float]:
    chats = await users.reused_chats(STREAMS)
    # Otherwise autovacuum could clean up after the preparation while the load is measured.
    await ours.sql.execute("VACUUM ANALYZE")
    await users.wait_until_idle()
    before = await _counters(ours)
    load = (await users.stream_into(chats)).complete()
    cpu = {f"{name} CPU, ms": microseconds * TOKENS / 1000 for name, microseconds in load.cpu.items()}
    return cpu | {key: (count - before[key]) / STREAMS for key, count in (await _counters(ours)).items()}


async def _counters(ours: Ours) -> dict[str, float]:
    async with Redis.from_url(ours.stores.redis.url) as redis:
        info = await redis.info()
    transactions, wal = await ours.sql.fetchrow(
        "SELECT txid_current(), CAST(pg_current_wal_insert_lsn() - '0/0' AS bigint)"
    )
    return {
        "Postgres WAL, KB": wal / 1000,
        "Postgres commits that write": transactions,
        "Redis traffic, KB": (info["total_net_input_bytes"] + info["total_net_output_bytes"]) / 1000,
        "Redis memory, KB": info["used_memory"] / 1000,
    }
