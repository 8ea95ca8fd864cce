"""The faults. Each is mended before it returns, and each goes to a process that this run started."""

import asyncio
import time
from collections import Counter
from contextlib import contextmanager
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import psutil
from redis.asyncio import Redis

from tests.chaos.checks import counted_by
from tests.chaos.takeovers import DATABASE, Absence

OUTAGE_SECONDS = 20
QUICK_SECONDS = 1


class Faults:
    def __init__(self, cluster, postgres, redis, dice):
        self.dealt, self.violations, self.absences = Counter(), [], []
        # The faults of any Redis, in which a turn's replay log may be lost.
        self.redis_faults = []
        # What the metrics of processes said just before they were stopped.
        self.last_counts = Counter()
        self._cluster, self._postgres, self._redis, self._dice = cluster, postgres, redis, dice

    async def at_random(self, until, at_once):
        """Deals from a shuffled deck, so that even a short run meets every kind."""
        busy, deck = set(), []

        async def deal():
            while not until():
                await asyncio.sleep(self._dice.uniform(0.5, 3))
                if not deck:
                    deck.extend(self._deck())
                target, fault, *arguments = deck.pop()
                if target not in busy:
                    busy.add(target)
                    began = time.time()
                    await fault(target, *arguments)
                    if self._holds_events(target):
                        self.redis_faults.append(Absence("redis", began, time.time()))
                    busy.remove(target)

        await asyncio.gather(*(deal() for _ in range(at_once)))

    async def planned(self):
        for process in self._cluster.processes:
            await asyncio.sleep(2)
            await self._restart(process, SIGTERM)
        for server in (self._redis, self._postgres):
            await asyncio.sleep(5)
            await asyncio.gather(self._take_away(server, OUTAGE_SECONDS), self._expect_quick_answers(server))
        await asyncio.sleep(5)

    def _holds_events(self, target):
        return target is self._redis

    def _deck(self):
        def any_of(kind):
            return self._dice.choice(self._cluster.of(kind))

        deck = [
            (self._redis, self._wipe),
            (self._redis, self._take_away, 1),
            (self._postgres, self._take_away, 1),
        ]
        deck += [(self._redis, self._pause), (self._postgres, self._pause)]
        for kind in ("gateway", "worker", "worker", "indexer"):
            deck += [(any_of(kind), self._restart, SIGKILL), (any_of(kind), self._restart, SIGTERM)]
            deck += [(any_of(kind), self._pause)]
        return self._dice.sample(deck, len(deck))

    async def _restart(self, process, signal):
        self.dealt[f"{signal.name} {process.kind}"] += 1
        self.last_counts += await counted_by(self._cluster.http, [process])
        with self._absence(process):
            if (code := await process.stop(signal)) != (0 if signal is SIGTERM else -signal):
                self.violations.append(
                    f"the {process.kind} left with {code}: {process.log.read_text()[-2000:]}"
                )
            await self._start(process)

    async def _start(self, process):
        """A service exits if Postgres goes away while it starts. Any supervisor would start it again."""
        began = time.time()
        try:
            await process.start()
        except AssertionError:
            outages = [
                each for each in self.absences if each.what in DATABASE and each.meets(began, time.time())
            ]
            if process.alive or not outages:
                raise
            await self._start(process)

    async def _pause(self, target):
        self.dealt[f"SIGSTOP {_name_of(target)}"] += 1
        parent = psutil.Process(target.pid)
        parent.send_signal(SIGSTOP)
        family = [parent, *parent.children(recursive=True)]
        try:
            _signal_all(family, SIGSTOP)
            # Mostly past the lease, and sometimes just long enough to wake in the middle of the takeover.
            with self._absence(target):
                await asyncio.sleep(self._dice.uniform(2.5, 6))
        finally:
            _signal_all(family, SIGCONT)

    async def _wipe(self, redis):
        self.dealt["wipe redis"] += 1
        async with Redis.from_url(redis.url) as client:
            await client.flushall()

    async def _take_away(self, server, seconds):
        self.dealt[f"restart {server.name}"] += 1
        with self._absence(server):
            await asyncio.to_thread(server.stop)
            await asyncio.sleep(seconds)
            await asyncio.to_thread(server.start)

    @contextmanager
    def _absence(self, target):
        self.absences.append(absence := Absence(_name_of(target), time.time()))
        yield
        absence.until = time.time()

    async def _expect_quick_answers(self, absent):
        expected, slowest = 503 if absent is self._postgres else 200, 0
        await asyncio.sleep(5)
        for _ in range(10):
            started = time.monotonic()
            response = await self._cluster.user().request("GET", "/v1/chats")
            slowest = max(slowest, time.monotonic() - started)
            if response.status_code != expected or slowest > QUICK_SECONDS:
                self.violations.append(f"without {absent.name}: {response.status_code} after {slowest:.1f} s")
            await asyncio.sleep(1)
        print(f"without {absent.name}, a list of chats gave {expected} within {slowest * 1000:.0f} ms")


def _name_of(target):
    return getattr(target, "kind", None) or target.name


def _signal_all(processes, signal):
    for process in processes:
        try:
            process.send_signal(signal)
        except psutil.NoSuchProcess:
            continue
