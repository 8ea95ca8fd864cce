"""First token, tool step, CPU a token, lag and streams held, beside the peers and the last release."""

import asyncio
import bisect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks.lived_in import GAP_SECONDS, LivedIn, Load, first_tokens_ms
from benchmarks.ours import RELEASE, RELEASE_COMMIT, run_ours
from benchmarks.peers import PEERS
from benchmarks.report import print_table, ratio_of_runs
from benchmarks.returning_user import native_users
from benchmarks.rig import Rig

LADDER = (5, 10, 15, 20, 25, 30, 40, 50, 60, 75, 100, 125, 150, 175, 200, 250, 300, 350, 400, 500, 600, 750)
LADDER += (1000,)
CPU_STREAMS = 50

# Each figure's heading and format.
_COLUMNS = {
    "first-token": ("first token", "{:.1f} ms"),
    "tool-step": ("tool step", "{:.1f} ms"),
    "cpu": (f"CPU a token, {CPU_STREAMS} streams", "{:,.0f} µs"),
    "lag": (f"median lag, {CPU_STREAMS} streams", "{:.1f} ms"),
    "held": ("streams held", "{:g}"),
}
FIGURES = list(_COLUMNS)
SYSTEMS = ["anabranch", "release", *PEERS]


@dataclass
class Plan:
    systems: Sequence[str]
    figures: Sequence[str]
    runs: int
    # Numbers of streams to try in each run, whatever the figures need.
    more_streams: Sequence[int]
    services: Sequence[str]


@dataclass
class System:
    name: str
    users: LivedIn
    # Each figure's value in each run.
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    # The loads of the current run, by their number of streams.
    loads: dict[int, Load] = field(default_factory=dict)
    # The smallest load that each run did not hold, or None if it held the whole ladder.
    limits: list[Load | None] = field(default_factory=list)

    def record(self, figure: str, value: float) -> None:
        self.figures[figure].append(value)
        heading, form = _COLUMNS[figure]
        print(f"  {self.name}, {heading}: {form.format(value)}")

    async def load(self, streams: int) -> Load:
        if streams not in self.loads:
            self.loads[streams] = await self.users.load(streams)
            print(f"  {self.name}, {_describe(self.loads[streams])}")
        return self.loads[streams]


async def compare(rig: Rig, plan: Plan) -> None:
    """Starts each system once. In each run, the systems take turns at each figure."""
    async with AsyncExitStack() as running:
        systems = {key: await _start(key, rig, plan, running) for key in plan.systems}
        for run in range(1, plan.runs + 1):
            print(f"run {run}")
            await _run(systems, plan)
    _report(systems, [figure for figure in FIGURES if figure in plan.figures])


async def _start(key: str, rig: Rig, plan: Plan, running: AsyncExitStack) -> System:
    if peer := PEERS.get(key):
        print(f"{peer.name}: {peer.packages[0]}")
        folder = await asyncio.to_thread(peer.install)
        name, server = peer.name, await running.enter_async_context(peer.run(rig, folder))
    else:
        name, commit = (RELEASE, RELEASE_COMMIT) if key == "release" else ("Anabranch", None)
        ours = await running.enter_async_context(run_ours(rig, *plan.services, commit=commit))
        server = native_users(rig, ours)
    users = LivedIn(rig, server)
    await users.warm_up()
    return System(name, users)


async def _run(systems: dict[str, System], plan: Plan) -> None:
    if "first-token" in plan.figures:
        for key, ms in (await first_tokens_ms({key: each.users for key, each in systems.items()})).items():
            systems[key].record("first-token", ms)
    if "tool-step" in plan.figures:
        for system in systems.values():
            system.record("tool-step", await system.users.tool_step_ms())
    for system in systems.values():
        system.loads.clear()
        if {"cpu", "lag"}.intersection(plan.figures):
            load = (await system.load(CPU_STREAMS)).complete()
            system.figures["cpu"].append(sum(load.cpu.values()))
            system.figures["lag"].append(load.median_lag_ms)
        for streams in plan.more_streams:
            await system.load(streams)
    if "held" in plan.figures:
        # The release is left out: it delays text on purpose, so it misses the bound on lag at a small load.
        for key, system in systems.items():
            if key != "release":
                await _find_streams_held(system)


async def _find_streams_held(system: System) -> None:
    async def holds(streams: int) -> bool:
        return (await system.load(streams)).held

    if earlier := system.figures["held"]:
        guess = earlier[-1]
    else:
        # The load that would take one and a half cores, if a token's cost stayed the same.
        guess = 1.5e6 * GAP_SECONDS / sum((await system.load(CPU_STREAMS)).cpu.values())
    system.record("held", held := await most_held(holds, guess))
    system.limits.append(None if held == LADDER[-1] else system.loads[LADDER[bisect.bisect(LADDER, held)]])


async def most_held(holds: Callable[[int], Awaitable[bool]], guess: float) -> int:
    """Finds the rung that holds while the next does not, by a galloping search that starts at the guess."""
    held, failed, stride = -1, len(LADDER), 1
    rung = max(bisect.bisect_right(LADDER, guess) - 1, 0)
    while failed - held > 1:
        if await holds(LADDER[rung]):
            held, rung = rung, rung + stride
        else:
            failed, rung = rung, rung - stride
        stride *= 2
        if not held < rung < failed:
            rung = (held + failed) // 2
    return LADDER[held] if held >= 0 else 0


def _describe(load: Load) -> str:
    verdict = "held" if load.held else f"not held, {load.failure!r}" if load.failure else "not held"
    total = sum(load.cpu.values())
    shares = ", ".join(f"{name} {cost:.0f} = {cost / total:.0%}" for name, cost in load.cpu.items())
    return (
        f"{load.streams} streams: {verdict}; median lag {load.median_lag_ms:.1f} ms, "
        f"p99 lag {load.p99_lag_ms:.0f} ms, p99 first token {load.p99_first_token_ms:.0f} ms\n"
        f"      {total:.0f} µs a token: {shares}\n"
        f"      cores {load.machine_share:.0%} busy; the rig took {load.rig_share:.0%} of one, "
        f"and ran {load.rig_delay_ms:.0f} ms late{': THE RIG IS THE LIMIT' if load.rig_is_limit else ''}"
    )


def _report(systems: dict[str, System], figures: list[str]) -> None:
    def cell(system: System, figure: str) -> str:
        return _COLUMNS[figure][1].format(median(values)) if (values := system.figures[figure]) else ""

    rows = [[each.name, *(cell(each, figure) for figure in figures)] for each in systems.values()]
    for title, keys in (("the better peer", PEERS), (RELEASE, ["release"])):
        others = [systems[key] for key in keys if key in systems]
        if others and (ours := systems.get("anabranch")):
            rows.append([f"over {title} (each run)", *(_ratio(ours, others, figure) for figure in figures)])
    print_table(["system", *(_COLUMNS[figure][0] for figure in figures)], rows)
    for system in systems.values():
        _print_limit(system)


def _ratio(ours: System, others: list[System], figure: str) -> str:
    """Compares each run with the system that did best at this figure in that run."""
    runs = zip(*(each.figures[figure] for each in others), strict=True)
    best = [max(values) if figure == "held" else min(values) for values in runs]
    return ratio_of_runs(ours.figures[figure], best) if best else ""


def _print_limit(system: System) -> None:
    """Says when the number of streams held was limited by the rig or the machine, and not by the system."""
    runs = len(system.limits)
    if limited := sum(load is None or load.rig_is_limit for load in system.limits):
        print(f"{system.name} may hold more: the rig was the limit in {limited} of {runs} runs.")
    elif full := [load.rig_share for load in system.limits if load and load.machine_share >= 0.95]:
        print(
            f"{system.name} met full cores in {len(full)} of {runs} runs, "
            f"when the rig took {median(full):.0%} of one."
        )
