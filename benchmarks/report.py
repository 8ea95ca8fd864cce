"""Prints what several runs have measured."""

from collections.abc import Iterable, Sequence
from statistics import median


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for cells in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(cells), "|")


def ratio_of_runs(values: Sequence[float], baselines: Sequence[float]) -> str:
    """Formats the median of each run's own ratio, followed by those ratios.

    A machine's speed drifts, so a value is compared only with the baseline of the same run.
    """
    if not all(baselines):
        return "no ratio, as a baseline is 0"
    ratios = [value / baseline for value, baseline in zip(values, baselines, strict=True)]
    return f"{median(ratios):.2f} ({', '.join(f'{ratio:.2f}' for ratio in ratios)})"
