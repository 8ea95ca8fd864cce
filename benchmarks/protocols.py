"""First token and CPU a token through each protocol, beside the native route, under the lived-in load."""

from statistics import median

from benchmarks.lived_in import LivedIn, reached_by
from benchmarks.ours import run_ours
from benchmarks.returning_user import NATIVE, ROUTES
from benchmarks.rig import Rig
from benchmarks.streams import CPU_STREAMS

# In each run, another route comes first. Short stretches let a change in the machine's speed hit all alike.
_STRETCHES, _SINGLE_TURNS = 2, 11


async def beside_the_native_route(rig: Rig) -> None:
    async with run_ours(rig, "gateway", "worker") as ours:
        users = {route: LivedIn(rig, reached_by(rig, ours, route)) for route in ROUTES}
        first: dict[str, list[float]] = {route: [] for route in ROUTES}
        cpu: dict[str, list[float]] = {route: [] for route in ROUTES}
        for run in range(len(ROUTES)):
            routes = ROUTES[run:] + ROUTES[:run]
            for route in routes:
                cpu[route].append(sum((await users[route].streams(CPU_STREAMS)).cpu.values()))
            for route in routes * _STRETCHES:
                first[route].append(await users[route].first_token_ms(_SINGLE_TURNS))
    print("CPU a token in each run:", {route: list(map(round, costs)) for route, costs in cpu.items()})
    print(f"| route | first token | over native | CPU a token, {CPU_STREAMS} streams | over native |")
    print("|---" * 5 + "|")
    for route in ROUTES:
        wait, cost = median(first[route]), median(cpu[route])
        ratios = wait / median(first[NATIVE]), cost / median(cpu[NATIVE])
        print(f"| `{route}` | {wait:.1f} ms | {ratios[0]:.2f} | {cost:.0f} µs | {ratios[1]:.2f} |")
