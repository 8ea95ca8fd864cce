"""First token, CPU a token, lag and streams held under the lived-in load, beside the peers."""

import asyncio
import bisect
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.lived_in import GAP_SECONDS, LivedIn, Step, run_anabranch
from benchmarks.peers import PEERS
from benchmarks.rig import Rig

LADDER = (5, 10, 15, 20, 25, 30, 40, 50, 60, 75, 100, 125, 150, 175, 200, 250, 300, 350, 400, 500, 600, 750)
LADDER += (1000, 1250, 1500, 2000)
CPU_STREAMS = 50
LAG_STREAMS = 10
OURS = "Anabranch"
FLOOR = PEERS["ai-sdk"].name

# Each figure's heading, and how it is written.
_COLUMNS = {
    "first-token": ("first token", "{:.1f} ms"),
    "cpu": (f"CPU a token, {CPU_STREAMS} streams", "{:,.0f} µs"),
    "lag": (f"p99 lag, {LAG_STREAMS} streams", "{:.0f} ms"),
    "held": ("streams held", "{:g}"),
}
FIGURES = list(_COLUMNS)


@dataclass
class Plan:
    services: Sequence[str]
    peers: Sequence[str]
    processes: Sequence[int]
    figures: Sequence[str]
    more_streams: Sequence[int]


@dataclass
class Contender:
    """A system in one set-up, with what each run has measured of it."""

    name: str
    processes: int | None
    users: LivedIn
    wanted: set[str]
    stores_chats: bool
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    # The first load that each run did not hold. It is None if even the largest was held.
    limits: list[Step | None] = field(default_factory=list)

    @property
    def label(self) -> str:
        if self.processes is None:
            return self.name
        return f"{self.name}, {self.processes} process{'es' if self.processes > 1 else ''}"


async def compare(rig: Rig, plan: Plan, runs: int, environments: Path) -> None:
    """All systems stay up, so that their histories are made once. In each run they take turns."""
    for key in plan.peers:
        print(PEERS[key].name, await asyncio.to_thread(PEERS[key].install, environments / key))
    async with AsyncExitStack() as running:
        ours = await running.enter_async_context(run_anabranch(rig, plan.services))
        contenders = [Contender(OURS, None, LivedIn(rig, ours), set(plan.figures), stores_chats=True)]
        for key in plan.peers:
            for processes in plan.processes:
                if wanted := _wanted_of_a_peer(plan, processes):
                    peer = PEERS[key].run(rig, environments / key, processes)
                    server = await running.enter_async_context(peer)
                    users = LivedIn(rig, server)
                    contenders.append(
                        Contender(PEERS[key].name, processes, users, wanted, server.stores_chats)
                    )
        for contender in contenders:
            await contender.users.warm_up()
        for run in range(1, runs + 1):
            for contender in contenders:
                print(f"run {run}: {contender.label}")
                await _measure(contender, plan.more_streams)
    if plan.figures:
        _report(contenders, [figure for figure in FIGURES if figure in plan.figures])


def _wanted_of_a_peer(plan: Plan, processes: int) -> set[str]:
    """Fewer processes spend less on a token and more hold more streams, so only those set-ups are asked."""
    fitting = {"first-token"}
    if processes == min(plan.processes):
        fitting.add("cpu")
    if processes == max(plan.processes):
        fitting.add("held")
    return fitting.intersection(plan.figures)


async def _measure(contender: Contender, more_streams: Sequence[int]) -> None:
    figures, steps = contender.figures, {}

    async def step(count: int) -> Step:
        if count not in steps:
            steps[count] = await contender.users.streams(count)
            print(_describe(steps[count]))
        return steps[count]

    async def whole_step(count: int) -> Step:
        if (result := await step(count)).failure:
            raise RuntimeError(f"{contender.label} lost a stream of {count}.") from result.failure
        return result

    if "first-token" in contender.wanted:
        figures["first-token"].append(await contender.users.first_token_ms())
        print(f"  first token {figures['first-token'][-1]:.1f} ms")
    if "lag" in contender.wanted:
        figures["lag"].append((await whole_step(LAG_STREAMS)).lag_ms)
    if "cpu" in contender.wanted:
        figures["cpu"].append(sum((await whole_step(CPU_STREAMS)).cpu.values()))
    for count in more_streams:
        await step(count)
    if "held" in contender.wanted:

        async def holds(count: int) -> bool:
            return (await step(count)).held

        guess = figures["held"][-1] if figures["held"] else _fills_the_cores(await step(CPU_STREAMS))
        figures["held"].append(held := await most_held(holds, guess))
        beyond = [count for count in steps if count > held and not steps[count].held]
        contender.limits.append(steps[min(beyond)] if beyond else None)


def _fills_the_cores(step: Step) -> float:
    """Guesses the streams held from what a token costs. No set-up here has work for more than two cores."""
    return min(os.cpu_count(), 2) * 1e6 * GAP_SECONDS / sum(step.cpu.values())


async def most_held(holds: Callable[[int], Awaitable[bool]], guess: float) -> int:
    """Finds the rung that holds while the next does not. It strides away from the guess, and then halves."""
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


def _describe(step: Step) -> str:
    verdict = "held" if step.held else f"not held: {step.failure!r}" if step.failure else "not held"
    parts = ", ".join(f"{name} {cost:.0f}" for name, cost in step.cpu.items())
    return (
        f"  {step.streams} streams: {sum(step.cpu.values()):.0f} µs a token ({parts}), "
        f"p99 lag {step.lag_ms:.0f} ms, p99 first token {step.first_token_ms:.0f} ms, {verdict}\n"
        f"    cores {step.machine_share:.0%} busy; the rig took {step.rig_share:.0%} of one, "
        f"and ran {step.rig_delay_ms:.0f} ms late{': THE RIG IS THE LIMIT' if step.rig_is_limit else ''}"
    )


def _report(contenders: list[Contender], figures: list[str]) -> None:
    print("\n| system |", " | ".join(_COLUMNS[figure][0] for figure in figures), "|")
    print("|---" * (len(figures) + 1) + "|")
    for each in contenders:
        cells = [
            _COLUMNS[figure][1].format(median(each.figures[figure])) if figure in each.wanted else ""
            for figure in figures
        ]
        print(f"| {each.label} |", " | ".join(cells), "|")
    ours, *peers = contenders
    storing, floor = (
        [each for each in peers if each.stores_chats],
        [each for each in peers if each.name == FLOOR],
    )
    for title, group in (("the best peer that stores its chats", storing), ("the floor", floor)):
        if group:
            print(f"\nAnabranch over {title}:")
            for figure in figures:
                _print_ratio(ours, [each for each in group if figure in each.wanted], figure)
    print()
    for each in contenders:
        _print_limit(each)


def _print_ratio(ours: Contender, peers: list[Contender], figure: str) -> None:
    if not peers:
        return
    best = (max if figure == "held" else min)(peers, key=lambda each: median(each.figures[figure]))
    theirs = median(best.figures[figure])
    ratio = f"{median(ours.figures[figure]) / theirs:.2f}" if theirs else "the peer held none"
    print(f"  {_COLUMNS[figure][0]}: {ratio} ({best.label})")


def _print_limit(contender: Contender) -> None:
    """Says when the streams held tell more of the rig than of the system."""
    runs = len(contender.limits)
    if limited := sum(step is None or step.rig_is_limit for step in contender.limits):
        print(f"{contender.label} may hold more: the rig was the limit in {limited} of {runs} runs.")
    elif full := [step.rig_share for step in contender.limits if step.machine_share >= 0.95]:
        print(
            f"{contender.label} met full cores in {len(full)} of {runs} runs, "
            f"when the rig took {median(full):.0%} of one."
        )
