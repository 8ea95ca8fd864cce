"""First token and CPU a token through each protocol, beside the native route."""

from collections.abc import Callable
from statistics import median
from uuid import uuid4

import aiohttp

from benchmarks.ours import cpu_seconds, run_ours
from benchmarks.rig import Ask, Rig
from tests.support.client import token_for

_SINGLE_TURNS = 80
_RUNS = 3

_BODIES: dict[str, Callable[[str], dict[str, object]]] = {
    "/v1/turns": lambda text: {"message": text},
    "/v1/chat/completions": lambda text: {"messages": [{"role": "user", "content": text}], "stream": True},
    "/v1/responses": lambda text: {"input": text, "stream": True},
    "/api/ag-ui": lambda text: {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": text}],
    },
}


async def beside_the_native_route(rig: Rig) -> None:
    """The routes take turns throughout, so that a change in the machine's speed hits all alike."""
    async with run_ours(rig, "gateway", "worker") as ours:
        askers = {path: _asker(ours.cluster.of("gateway")[0].url, path) for path in _BODIES}
        first: dict[str, list[float]] = {path: [] for path in askers}
        cpu: dict[str, list[float]] = {path: [] for path in askers}
        for number in range(_SINGLE_TURNS):
            for path, ask in askers.items():
                timing = await rig.turn(ask, rig.order(3, 0.001), 0.02 + 0.007 * (number % 5))
                first[path].append(timing.first_token * 1000)
        for _ in range(_RUNS):
            for path, ask in askers.items():
                before = cpu_seconds(ours.pids)
                timings = await rig.streams(ask, 10, tokens=200)
                cpu[path].append((cpu_seconds(ours.pids) - before) / sum(len(t.lags) for t in timings) * 1e6)
    print("CPU a token in each run:", {path: list(map(round, costs)) for path, costs in cpu.items()})
    print(
        "| route | first token | over native | CPU a token, 10 streams | over native |\n|---|---|---|---|---|"
    )
    for path in askers:
        wait, cost = median(first[path]), median(cpu[path])
        ratios = wait / median(first["/v1/turns"]), cost / median(cpu["/v1/turns"])
        print(f"| `{path}` | {wait:.1f} ms | {ratios[0]:.2f} | {cost:.0f} µs | {ratios[1]:.2f} |")


def _asker(url: str, path: str) -> Ask:
    async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
        headers = {"Authorization": f"Bearer {token_for(uuid4().hex)}"}
        return await http.post(url + path, json=_BODIES[path](message), headers=headers)

    return ask
