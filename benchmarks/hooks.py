"""The time that a hook which does nothing adds to a text: `python -m benchmarks.hooks`."""

import asyncio
import time
from statistics import quantiles

import uvloop

from anabranch.plugin import Context, hook
from shared.plugins.hooks import Hooks
from shared.plugins.running import context_for
from shared.settings import Settings

_CALLS = 2000


@hook("input")
def plain(context: Context, text: str) -> None:
    pass


@hook("output")
async def awaited(context: Context, text: str) -> None:
    pass


async def empty_hooks(_rig: object = None) -> None:
    """Times calls back to back, and with the pause of a quiet server, in which threads fall asleep."""
    hooks = Hooks(Settings(plugins=[__name__]))
    for pause in (0, 0.002):
        for name, kind in (("no hook", "tool_result"), ("plain", "input"), ("async", "output")):
            times = []
            for _ in range(_CALLS):
                await asyncio.sleep(pause)
                began = time.perf_counter()
                await hooks.screen("ada", context_for("ada"), ["default"]).text(kind, "Hello")
                times.append(1000 * (time.perf_counter() - began))
            cuts = quantiles(times, n=20)
            print(f"{name}, {1000 * pause:g} ms apart: median {cuts[9]:.3f} ms, p95 {cuts[-1]:.3f} ms")


if __name__ == "__main__":
    uvloop.run(empty_hooks())
