"""Runs two gateways, two workers and an indexer on loopback, deals them faults under load, and checks all."""

import argparse
import asyncio
import gc
import itertools
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import asyncpg

from anabranch.local.postgres import Postgres
from anabranch.local.redis import Redis
from anabranch.testing.scripted_model import ScriptedModel
from shared.background import in_background
from shared.db.migrate import migrate
from tests.chaos import schedules
from tests.chaos.agent_checks import find_agent_violations, left_unchecked
from tests.chaos.append_only import AppendOnlyClients, find_append_only_violations, stored_turns
from tests.chaos.checks import (
    FAIR_FAILURES,
    METRICS_TOKEN,
    counted_by,
    counted_in_ledger,
    find_violations,
    metrics_against_ledger,
)
from tests.chaos.cluster import ClusterFaults, start_pooler_and_cluster
from tests.chaos.families import child_turns, find_family_violations
from tests.chaos.faults import Faults
from tests.chaos.load import AGENTS, Load
from tests.chaos.payments import Bank
from tests.chaos.takeovers import record_takeovers, report_takeovers
from tests.chaos.webhooks import WEBHOOK_TIMES, FlakyReceiver
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.waiting import eventually

# A short drain puts many handovers into a few minutes.
HURRIED = {"drain_seconds": 0.3}
CALM_TURNS = 30
PROGRESS_SECONDS = 30
NONE_IS_LIVE = "SELECT NOT EXISTS (SELECT FROM turns WHERE ended_at IS NULL)"
PRICES = "[models.scripted]\nprices = { prompt = 1.5, completion = 7 }\n"


def read_options():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--turns", type=int, default=2000, help="at least this many")
    parser.add_argument("--faults", type=int, default=50, help="at least this many")
    parser.add_argument("--clients", type=int, default=24)
    parser.add_argument("--at-once", type=int, default=2, help="how many faults may overlap")
    parser.add_argument("--light", action="store_true", help="most replies are a few words, without tools")
    parser.add_argument("--cluster", action="store_true", help="on a Redis Cluster, and behind PgBouncer")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=30, help="give up after this long")
    parser.add_argument(
        "--planned",
        action="store_true",
        help="with default times: a rolling restart, and 20 s without each store; no turn may fail",
    )
    parser.add_argument(
        "--without",
        choices=["fence", "reset", "mark", "continuation"],
        help="take this out; succeeds only if the checks notice",
    )
    return parser.parse_args()


async def run(options, folder):
    async with AsyncExitStack() as stack:
        postgres, redis = Postgres(folder / "postgres"), Redis(folder / "redis")
        for server in (postgres, redis):
            stack.callback(server.stop)
            server.start()
        stores = {"database_url": postgres.url, "redis_url": redis.url}
        if options.cluster:
            pooler, events = await start_pooler_and_cluster(stack, folder, postgres)
            stores |= {"database_url": pooler.url, "events_url": events.url}
        await migrate(stores["database_url"])
        await record_takeovers(postgres.url)
        model = await stack.enter_async_context(ScriptedModel())
        bank = await stack.enter_async_context(Bank().running())
        receiver = await stack.enter_async_context(FlakyReceiver(options.seed))
        settings = stack_settings(model) | WEBHOOK_TIMES | stores
        settings |= {"keep_alive_seconds": 1, "user_turns_per_minute": 10_000}
        settings |= {"jwt_org_claim": "org_id", "metrics_token": METRICS_TOKEN}
        settings |= schedules.SETTINGS
        settings |= {} if options.planned else HURRIED
        command = ("tests.chaos.sabotaged", options.without) if options.without else ("anabranch",)
        (folder / "anabranch.toml").write_text(PRICES + AGENTS + bank.settings + receiver.toml("app"))
        cluster = await stack.enter_async_context(Cluster(folder, command, **settings))
        await cluster.start("gateway", "gateway", "worker", "worker", "indexer")

        load = Load(cluster, model, options.seed, flaky_model=not options.planned, light=options.light)
        targets = cluster, postgres, redis, random.Random(options.seed)
        faults = ClusterFaults(pooler, events, *targets) if options.cluster else Faults(*targets)
        append_only = AppendOnlyClients(cluster)
        started = time.monotonic()
        async with (
            asyncio.timeout(options.minutes * 60),
            in_background(show_progress(load, faults)),
            schedules.running_schedules(cluster, postgres.url),
            load.running(options.clients),
            append_only.running(),
        ):
            if options.planned:
                await faults.planned()
            else:
                await faults.at_random(
                    until=lambda: len(load.turns) >= options.turns and faults.dealt.total() >= options.faults,
                    at_once=options.at_once,
                )

        sql = await asyncpg.connect(postgres.url)
        stack.push_async_callback(sql.close)
        # A turn whose gateway was killed has no client left to wait for its end.
        await eventually(partial(sql.fetchval, NONE_IS_LIVE), seconds=60)
        violations = await check_metrics(cluster, load, faults, sql)
        violations += load.violations + faults.violations + await receiver.find_violations(sql)
        redis_servers = [redis, *(await events.primaries() if options.cluster else ())]
        others = await stored_turns(sql)
        violations += await find_violations(
            load,
            [*others.values(), *await schedules.scheduled_turns(sql), *await child_turns(sql)],
            model,
            sql,
            [each.url for each in redis_servers],
            may_fail=not options.planned,
        )
        found, checked = await find_agent_violations(load.turns, bank.paid, sql)
        violations += found
        found, families_checked = await find_family_violations(sql)
        violations += found
        checked += families_checked
        fair = set() if options.planned else FAIR_FAILURES
        found, also_checked = find_append_only_violations(
            append_only.readings, others, faults.redis_faults, fair
        )
        violations += found
        checked += also_checked
        found, also_checked = await schedules.find_schedule_violations(sql)
        violations += found
        checked += also_checked
        # With a safeguard taken out, a run that checked too little must not count as having noticed.
        violations += [] if options.without else left_unchecked(checked, is_planned=options.planned)
        endings = Counter(
            turn.transcript.last.get("code") or turn.transcript.last["type"] for turn in load.turns
        )
        print(f"{len(load.turns)} turns in {time.monotonic() - started:.0f} s: {dict(endings)}")
        print(f"{faults.dealt.total()} faults: {dict(sorted(faults.dealt.items()))}")
        takeovers, attempts = await sql.fetchrow(
            "SELECT sum(lost_attempts), sum(greatest(attempt - 1, 0)) FROM turns"
        )
        resets = sum(len(turn.transcript.of("reset")) for turn in load.turns)
        print(f"{takeovers} takeovers, {attempts - takeovers} handovers")
        false_takeovers = await report_takeovers(sql, faults.absences, len(cluster.of("worker")))
        violations += [] if options.without else false_takeovers
        if options.cluster:
            print(f"{faults.slots_moved} slots were moved under a reader")
        print(f"{resets} resets, {load.reconnects} reconnects")
        print(", ".join(f"{count} {kind}" for kind, count in sorted(checked.items())))
        return violations


async def show_progress(load, faults):
    for seconds in itertools.count(PROGRESS_SECONDS, PROGRESS_SECONDS):
        await asyncio.sleep(PROGRESS_SECONDS)
        counts = (
            f"{len(load.turns)} turns, {faults.dealt.total()} faults, {len(load.violations)} turns gone wrong"
        )
        print(f"after {seconds} s: {counts}", flush=True)


async def check_metrics(cluster, load, faults, sql):
    """Holds the metrics to at most the ledger over the faults, and to exactly it over a calm stretch."""

    async def read():
        return await counted_by(cluster.http, cluster.processes), await counted_in_ledger(sql)

    metrics, ledger = await read()
    total = metrics + faults.last_counts
    print(f"the metrics kept {total['tokens']:,.0f} of the ledger's {ledger['tokens']:,} tokens")
    enough = len(load.turns) + CALM_TURNS
    async with load.running(6):
        await eventually(lambda: len(load.turns) >= enough, seconds=120)
    later_metrics, later_ledger = await read()
    found = metrics_against_ledger(total, ledger, after_faults=True)
    return found + metrics_against_ledger(later_metrics - metrics, later_ledger - ledger, after_faults=False)


def main():
    options = read_options()
    # So that the servers are stopped then, too.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # Every event is kept for the checks, and a full collection of them would stall the model and the clients.
    gc.set_threshold(10_000, 20, 1_000_000)
    with tempfile.TemporaryDirectory(prefix="anabranch-chaos-") as folder:
        # Not uvloop, on which httpx crashes if a connection is reset as soon as it is made.
        violations = asyncio.run(run(options, Path(folder)))
    for violation in violations[:20]:
        print("VIOLATION:", violation)
    print(f"{len(violations)} violations" + (f" without the {options.without}" if options.without else ""))
    sys.exit(bool(violations) != bool(options.without))


main()
