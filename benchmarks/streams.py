"""First token, CPU a token and streams held, beside the peers."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks.ours import cpu_seconds, run_ours
from benchmarks.peers import Contender, run_aegra, run_litellm
from benchmarks.rig import LostTokens, Rig

LADDER = (5, 10, 20, 50, 100, 150, 200, 300)
MAX_LAG_SECONDS = 0.25
MAX_FIRST_TOKEN_SECONDS = 1

Start = Callable[[], AbstractAsyncContextManager[Contender]]


@dataclass
class Figures:
    first_token_ms: float
    held: float = 0
    # Microseconds a token, by the number of streams.
    cpu: dict[int, float] = field(default_factory=dict)


async def compare(rig: Rig, runs: int, environments: Path | None) -> None:
    """Without `environments`, measures Anabranch alone."""
    contenders: dict[tuple[str, int], Start] = {("Anabranch", 1): partial(_ours, rig)}
    for processes in (1, 2) if environments else ():
        contenders["LiteLLM", processes] = partial(run_litellm, rig, environments, processes)
        contenders["Aegra", processes] = partial(run_aegra, rig, environments, processes)
    results: dict[tuple[str, int], list[Figures]] = {key: [] for key in contenders}
    for run in range(1, runs + 1):
        for (name, processes), start in contenders.items():
            print(f"run {run}: {name}" + (f", {processes} processes" if processes > 1 else ""))
            async with start() as contender:
                results[name, processes].append(await _climb(rig, contender))
    _report({key: _median(figures) for key, figures in results.items()})


@asynccontextmanager
async def _ours(rig: Rig) -> AsyncIterator[Contender]:
    async with run_ours(rig, "gateway", "worker", "indexer") as ours:
        yield Contender(ours.asker(), ours.pids)


async def _climb(rig: Rig, contender: Contender) -> Figures:
    await _settled(contender)
    figures = Figures(await rig.first_token_ms(contender.ask))
    print(f"  first token {figures.first_token_ms:.1f} ms")
    for count in LADDER:
        before = cpu_seconds(contender.pids)
        try:
            timings = await rig.streams(contender.ask, count)
        except (LostTokens, aiohttp.ClientError, TimeoutError) as error:
            print(f"  {count:3} streams: {error!r}")
            break
        lags = [lag for timing in timings for lag in timing.lags]
        figures.cpu[count] = (cpu_seconds(contender.pids) - before) / len(lags) * 1e6
        lag, first = _p99(lags), _p99([timing.first_token for timing in timings])
        held = lag <= MAX_LAG_SECONDS and first <= MAX_FIRST_TOKEN_SECONDS
        print(
            f"  {count:3} streams: {figures.cpu[count]:5.0f} µs a token, p99 lag {lag * 1000:4.0f} ms, "
            f"p99 first token {first * 1000:4.0f} ms, {'held' if held else 'not held'}"
        )
        if held:
            figures.held = count
        elif count >= 10:
            break
    return figures


async def _settled(contender: Contender) -> None:
    """A second process, or an embedder, may still be loading when the port already answers."""
    for _ in range(120):
        before = cpu_seconds(contender.pids)
        await asyncio.sleep(1)
        if cpu_seconds(contender.pids) - before < 0.15:
            return
    raise TimeoutError("the system never became idle")


def _p99(values: list[float]) -> float:
    return sorted(values)[len(values) * 99 // 100]


def _median(runs: list[Figures]) -> Figures:
    return Figures(
        median(run.first_token_ms for run in runs),
        median(run.held for run in runs),
        {count: median(run.cpu.get(count, math.inf) for run in runs) for count in (10, 150)},
    )


def _report(medians: dict[tuple[str, int], Figures]) -> None:
    print("\n| system | processes | first token | CPU a token, 10 streams | streams held |")
    print("|---|---|---|---|---|")
    for (name, processes), each in medians.items():
        cells = name, processes, f"{each.first_token_ms:.1f} ms", f"{each.cpu[10]:,.0f} µs", f"{each.held:g}"
        print("|", " | ".join(map(str, cells)), "|")
    ours = medians.pop(("Anabranch", 1))
    print(f"\nCPU a token at 150 streams: {ours.cpu[150]:.0f} µs, {ours.cpu[150] / ours.cpu[10]:.2f} of 10's")
    if not medians:
        return
    best = max(each.held for each in medians.values())
    print(f"streams held: {ours.held / best if best else math.inf:.1f} times the better peer's")
    fastest = min(each.first_token_ms for each in medians.values())
    print(f"first token: {ours.first_token_ms / fastest:.2f} of the faster peer's")
    for peer in ("LiteLLM", "Aegra"):
        least = min(each.cpu[10] for (name, _), each in medians.items() if name == peer)
        print(f"CPU a token at 10 streams: {ours.cpu[10] / least:.2f} of {peer}'s")
