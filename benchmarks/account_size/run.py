"""Runs the cases on both accounts in turn, and prints the table."""

import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

import typer

from anabranch.cli import app
from benchmarks.account_size.account import Account, open_account
from benchmarks.account_size.case import Case, Command, Route
from benchmarks.account_size.cases import CASES, NOT_TIMED
from benchmarks.report import print_table
from benchmarks.rig import Rig

# Postgres may plan a statement differently from its sixth run on, as it would in a deployment.
_WARM_UPS, _ROUNDS = 5, 5
_HEADINGS = [
    "route or command",
    "small, ms",
    "large, ms",
    "ratio",
    "per item",
    "blocks, small",
    "blocks, large",
]


@dataclass
class Cost:
    ms: float
    blocks: int


@dataclass
class Result:
    case: Case
    scale: int
    small: Cost
    large: Cost

    @property
    def growth(self) -> float:
        """How many times as long the large account takes: for each item, where the work must grow."""
        items = min(self.scale, self.case.at_most or self.scale) if self.case.must else 1
        return self.large.ms / self.small.ms / items

    @property
    def cells(self) -> list[str]:
        small, large = self.small, self.large
        times = f"{small.ms:,.1f}", f"{large.ms:,.1f}", f"{large.ms / small.ms:.1f}"
        per_item = f"{self.growth:.2f}, to {self.case.must}" if self.case.must else ""
        return [f"`{self.case.text}`", *times, per_item, f"{small.blocks:,}", f"{large.blocks:,}"]


def without_a_case(openapi: dict[str, Any]) -> list[str]:
    """Returns the routes and the commands that have neither a case nor a reason in `NOT_TIMED`."""
    routes = {f"{method.upper()} {path}" for path, methods in openapi["paths"].items() for method in methods}
    routes -= {case.route for case in CASES if isinstance(case, Route)}
    lines = [f"{case.text} " for case in CASES if isinstance(case, Command)]
    commands = {
        name
        for name in _commands(typer.main.get_command(app))
        if not any(line.startswith(f"{name} ") for line in lines)
    }
    return sorted((routes | commands) - NOT_TIMED.keys())


def _commands(command: Any, *names: str) -> Iterator[str]:
    if not hasattr(command, "commands"):
        yield " ".join(names)
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, *names, name)


async def account_size(rig: Rig, matching: str = "", scale: int = 100, commit: str | None = None) -> None:
    """Times each case on a small and a large account, deployed apart so that a table scan shows too."""
    results, failures = [], []
    async with open_account(rig, 1, commit) as small, open_account(rig, scale, commit) as large:
        no_case = without_a_case(await small.ada.get("/openapi.json"))
        not_timed = NOT_TIMED | dict.fromkeys(no_case, "It has no case in benchmarks/account_size/cases.py.")
        for case in CASES:
            if not re.search(matching, case.text):
                continue
            try:
                results.append(Result(case, scale, *await _compare(case, small, large)))
            except Exception as error:
                # Raised at the end, so that one case does not cost the figures of all the others.
                failures.append(error)
                not_timed[case.text] = f"It failed: {error!r}"
            else:
                print(*results[-1].cells, sep="  ", file=sys.stderr)
    results.sort(key=lambda result: -result.growth)
    print_table(_HEADINGS, (result.cells for result in results))
    print(f"\nTimed {len(results)} of {len(CASES)} cases.")
    for name, reason in not_timed.items():
        print(f"Not timed: `{name}`. {reason}")
    if failures:
        raise ExceptionGroup("Some cases failed", failures)


async def _compare(case: Case, *accounts: Account) -> list[Cost]:
    """Returns each account's median time, and the median number of blocks that Postgres read meanwhile."""
    warm_ups, timed = (0, 1) if case.once else (_WARM_UPS, _ROUNDS)
    rounds = [[await _measure(case, account) for account in accounts] for _ in range(warm_ups + timed)]
    return [
        Cost(median(cost.ms for cost in costs), median(cost.blocks for cost in costs))
        for costs in zip(*rounds[warm_ups:], strict=True)
    ]


async def _measure(case: Case, account: Account) -> Cost:
    if case.before:
        await case.before(account)
    blocks, started = await account.blocks_read(), time.perf_counter()
    await case.call(account)
    cost = Cost(1000 * (time.perf_counter() - started), await account.blocks_read() - blocks)
    if case.after:
        await case.after(account)
    return cost
