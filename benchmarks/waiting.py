"""What ten thousand waiting turns cost the other users, and a worker."""

import asyncio
from statistics import median
from uuid import uuid4

import psutil

from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call
from benchmarks.ours import Ours, run_ours
from benchmarks.rig import Rig
from tests.support.client import token_for

WAITING = 10_000
_AT_ONCE = 16


async def waiting_turns(rig: Rig) -> None:
    """Two deployments are asked in turn. Both have first run turns that waited, and one still has them."""
    async with ScriptedModel() as model:
        model.respond = lambda _: Call("pick")
        models = f'[models.asking]\nbase_url = "{model.url}"'
        async with (
            run_ours(rig, "gateway", "worker", toml=models) as idle,
            run_ours(rig, "gateway", "worker", toml=models) as parked,
        ):
            for ours in (idle, parked):
                await _park(rig, ours, 200)
            await idle.sql.execute("UPDATE turns SET status_since = now() - interval '2 days'")
            await _park(rig, parked, WAITING - 200)
            for ours in (idle, parked):
                await ours.sql.execute("VACUUM ANALYZE")
            times: list[list[float]] = [[], []]
            for number in range(150):
                for ours, taken in zip((idle, parked), times, strict=True):
                    timing = await rig.turn(ours.asker(), rig.order(3, 0.001), 0.03 + 0.005 * (number % 7))
                    taken.append(timing.first_token * 1000)
            for ours, taken in zip((idle, parked), times, strict=True):
                count = await ours.sql.fetchval("SELECT count(*) FROM turns WHERE status = 'waiting'")
                memory = psutil.Process(ours.cluster.of("worker")[0].pid).memory_info().rss / 2**20
                print(f"{count:6} waiting: first token {median(taken):.1f} ms, worker {memory:.0f} MiB")


async def _park(rig: Rig, ours: Ours, count: int) -> None:
    url = f"{ours.cluster.of('gateway')[0].url}/v1/turns"
    body = {"message": "hi", "model": "asking", "tools": [{"name": "pick"}], "stream": False, "wait": 60}
    numbers = iter(range(count))

    async def send() -> None:
        for _ in numbers:
            headers = {"Authorization": f"Bearer {token_for(uuid4().hex)}"}
            async with rig.http.post(url, json=body, headers=headers, raise_for_status=True) as response:
                assert (await response.json())["status"] == "waiting"

    await asyncio.gather(*(send() for _ in range(_AT_ONCE)))
