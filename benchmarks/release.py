"""First token and CPU a token beside the last release, for returning users whose chats have a history."""

import asyncio
import itertools
from statistics import median

import aiohttp

from benchmarks.ours import Ours, cpu_seconds, run_ours
from benchmarks.rig import Ask, Rig
from tests.support.client import token_for

RELEASE = "778ce7472a78b2ae9d4f430e9ffd881285374e0d"
STREAMS = 50
EXCHANGES = 3


async def beside_the_release(rig: Rig) -> None:
    """Both run at once and are asked in turn, so that the machine's noise falls on both alike."""
    async with (
        run_ours(rig, "gateway", "worker", commit=RELEASE) as old,
        run_ours(rig, "gateway", "worker") as new,
    ):
        systems = [(ours, await returning_users(rig, ours)) for ours in (old, new)]
        first_tokens: list[list[float]] = [[], []]
        for number in range(100):
            for (_, ask), times in zip(systems, first_tokens, strict=True):
                timing = await rig.turn(ask, rig.order(3, 0.001), 0.03 + 0.005 * (number % 7))
                times.append(timing.first_token * 1000)
        _report("first token", "ms", first_tokens)
        cpu: list[list[float]] = [[], []]
        for _ in range(3):
            for (ours, ask), figures in zip(systems, cpu, strict=True):
                before = cpu_seconds(ours.pids)
                timings = await rig.streams(ask, STREAMS)
                figures.append(
                    (cpu_seconds(ours.pids) - before) / sum(len(each.lags) for each in timings) * 1e6
                )
        _report(f"CPU a token at {STREAMS} streams", "µs", cpu)


async def returning_users(rig: Rig, ours: Ours) -> Ask:
    """Gives each of some users a chat with a history. They then ask in turn."""

    async def returning(user_id: str) -> Ask:
        url, headers = ours.cluster.of("gateway")[0].url, {"Authorization": f"Bearer {token_for(user_id)}"}
        async with rig.http.post(f"{url}/v1/chats", headers=headers, raise_for_status=True) as response:
            ask = ours.asker(user_id, chat_id=(await response.json())["id"])
        for _ in range(EXCHANGES):
            await rig.turn(ask, rig.order(150))
        return ask

    users = itertools.cycle(await asyncio.gather(*(returning(f"user {n}") for n in range(STREAMS))))

    async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
        return await next(users)(http, message)

    return ask


def _report(name: str, unit: str, figures: list[list[float]]) -> None:
    old, new = map(median, figures)
    print(f"{name}: {new:.1f} {unit}, {new / old:.2f} of the release's {old:.1f}", flush=True)
