"""A receiver that fails at random, and the check that each event reached it all the same."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

from aiohttp import web

from tests.support.receiver import Receiver
from tests.support.waiting import eventually

# With these, the last retries of a run take seconds.
WEBHOOK_TIMES = {"webhook_timeout_seconds": 2, "webhook_retry_seconds": 0.02}

_NONE_IS_PENDING = "SELECT NOT EXISTS (SELECT FROM webhook_deliveries WHERE status = 'pending')"
# The events that must have come are read from the turns, and not from the outbox, which is under test.
_TURNS = "SELECT id::text, status, jsonb_array_length(waits) AS waits FROM turns WHERE parent_id IS NULL"


class FlakyReceiver(Receiver):
    def __init__(self, seed):
        super().__init__()
        self._random = random.Random(seed)
        self.respond = self._fail_at_random

    async def _fail_at_random(self, event):
        chance = self._random.random()
        if chance < 0.03:
            await asyncio.Event().wait()
        return (
            web.Response(status=self._random.choice([307, 429, 500]))
            if chance < 0.3
            else await self.accept(event)
        )

    async def find_violations(self, sql):
        """Waits for the last retries. Each end and each wait of a turn must then have come, under one id."""
        with suppress(AssertionError):
            await eventually(lambda: sql.fetchval(_NONE_IS_PENDING), seconds=90)
        expected = Counter()
        for turn in await sql.fetch(_TURNS):
            expected[turn["id"], f"turn.{turn['status']}"] = 1
            expected[turn["id"], "turn.waiting"] = turn["waits"]
        came = Counter(
            (event["data"]["turn_id"], event["type"])
            for event in self.accepted.values()
            if event["type"].startswith("turn.")
        )
        found = [f"{type_} never came for {turn_id}" for turn_id, type_ in expected - came]
        found += [f"{type_} came for {turn_id} without a cause" for turn_id, type_ in came - expected]
        stored = await sql.fetch("SELECT id::text, type FROM webhook_deliveries")
        found += [f"{type_} {id_} was never delivered" for id_, type_ in stored if id_ not in self.accepted]
        found += [f"{self.bad_signatures} signatures were wrong"] if self.bad_signatures else []
        types = Counter(event["type"] for event in self.accepted.values())
        print(f"{types.total()} events in {len(self.attempts)} attempts: {dict(sorted(types.items()))}")
        return found
