"""How soon an abort, a takeover and a refusal happen."""

import asyncio
import json
import time
from statistics import median

import psutil

from benchmarks.ours import run_ours
from benchmarks.rig import Rig
from tests.support.proxy import Link

MIB = 2**20


async def abort(rig: Rig) -> None:
    async with run_ours(rig, "gateway", "gateway", "worker") as ours:
        closed, answered = [], []
        for _ in range(25):
            here, order = ours.cluster.user(), rig.order(1, hold=True)
            there = here.at(ours.cluster.of("gateway")[1].url)
            async with (
                here.start(order.message) as sent,
                there.open("GET", f"/v1/turns/{sent.turn_id}/events") as read,
            ):
                await read.until("answer_delta")
                started = time.perf_counter()
                await there.abort(sent.turn_id)
                answered.append(time.perf_counter() - started)
                await asyncio.wait_for(order.hung_up.wait(), 10)
                closed.append(order.hung_up_at - started)
    print(f"abort through another gateway: the model's connection closes in {median(closed) * 1000:.0f} ms,")
    print(f"  and the request is answered in {median(answered) * 1000:.0f} ms (medians of 25)")


async def takeover(rig: Rig) -> None:
    async with run_ours(rig, "gateway", "worker") as ours:
        (doomed,), waits = ours.cluster.of("worker"), []
        for kill_after in (0.0, 0.7, 1.4):
            async with ours.cluster.user().start(rig.order(1, hold=True).message) as turn:
                await turn.until("answer_delta")
                (heir,) = await ours.cluster.start("worker")
                await asyncio.sleep(kill_after)
                started = time.perf_counter()
                await doomed.kill()
                # The new attempt's first token may come within its `reset`.
                await turn.until("reset")
                if not turn.answer:
                    await turn.until("answer_delta")
                waits.append(f"{time.perf_counter() - started:.1f}")
                doomed = heir
    print(f"after SIGKILL of its worker, a turn streams again in {', '.join(waits)} s")


async def distant_redis(rig: Rig) -> None:
    async with run_ours(rig, "gateway") as ours:
        seconds = []
        for latency in (0, 0.005):
            async with Link(ours.stores.redis.url, latency) as link:
                (worker,) = await ours.cluster.start("worker", redis_url=link.url)
                await rig.first_token_ms(ours.asker(), turns=1)
                started = time.perf_counter()
                await rig.turn(ours.asker(), rig.order(2000, 0.002))
                seconds.append(time.perf_counter() - started)
                await worker.stop()
    print(f"2,000 deltas with 5 ms between worker and Redis: {seconds[1] / seconds[0]:.3f} times as long")


async def refusals(rig: Rig) -> None:
    too_much = {
        "a message of 15 MiB": ("POST", "/v1/turns", json.dumps({"message": "x" * 15 * MIB})),
        "15 MiB of escaped NULs": ("POST", "/v1/turns", json.dumps({"message": "\0" * (15 * MIB // 6)})),
        "a body of 64 MiB": ("POST", "/v1/turns", " " * 64 * MIB),
        "nesting 200,000 deep": ("POST", "/v1/turns", "[" * 200_000 + "]" * 200_000),
        "five million values": ("POST", "/v1/turns", "[" + "{}," * 5_000_000 + "0]"),
        "a note of 64 MiB": ("PUT", "/v1/notes/big.md", "x" * 64 * MIB),
        "a note with 20 MiB of text": ("PUT", "/v1/notes/big.md", "x" * 20 * MIB),
    }
    async with run_ours(rig, "gateway") as ours:
        user, gateway = ours.cluster.user(), psutil.Process(ours.cluster.of("gateway")[0].pid)
        resting = gateway.memory_info().rss
        for name, (method, path, body) in too_much.items():
            started, peak = time.perf_counter(), 0
            request = asyncio.create_task(user.refusal(method, path, content=body))
            while not request.done():
                peak = max(peak, gateway.memory_info().rss)
                await asyncio.wait([request], timeout=0.002)
            elapsed_ms, grown = (time.perf_counter() - started) * 1000, (peak - resting) / 1e6
            print(f"{name}: {request.result()[0]} in {elapsed_ms:.0f} ms, at most {grown:.0f} MB above rest")
