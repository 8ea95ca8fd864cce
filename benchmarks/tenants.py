"""What many customers cost one another: a long ledger, and one organisation's backlog of turns."""

import asyncio
import time
from statistics import median

import aiohttp

from benchmarks.ours import Ours, run_ours
from benchmarks.rig import Ask, Rig
from tests.support.client import Client, token_for

_LEDGER_ROWS = 1_000_000
_PAIRS = 150
_BACKLOG = 1000
_SLOTS = 20
_TRIES = 15

# A cost budget admits only models that have prices.
PRICED_MODEL = "[models.paced]\nprices = { prompt = 1, completion = 1 }\n"
HIGH_LIMITS = {
    "tokens_per_day": 10**12,
    "cost_per_month": 10**9,
    "live_turns": 10**6,
    "turns_per_minute": 10**6,
}
# The worst case for a sum of the ledger: all rows are of today and of the user's organisation, and a tenth
# are the user's own.
_FILL_LEDGER = """
    INSERT INTO ledger (id, user_id, purpose, model, status, prompt_tokens, cost, estimated, created_at)
    SELECT lpad(to_hex(n), 32, '0')::uuid, 'acme' || chr(31) || 'user' || n % 10, 'answer', 'paced', 'done',
        10, 0.0001, false, date_trunc('day', now(), 'UTC')
    FROM generate_series(1, $1::int) n
"""
# A counter for every day of the month so far, for a thousand users and for their organisation.
_FILL_COUNTERS = """
    INSERT INTO spending (owner, whole_org, day, tokens, cost)
    SELECT 'acme' || chr(31) || CASE WHEN n < 0 THEN '' ELSE 'user' || n END, n < 0,
        current_date - ago, 1000, 1
    FROM generate_series(-1, 999) n, generate_series(0, 30) ago
"""


async def long_ledger(rig: Rig) -> None:
    """Two deployments take turns, so that the machine's changes of speed meet both alike."""
    settings = {"jwt_org_claim": "org_id", "user_turns_per_minute": 10**6, "toml": PRICED_MODEL}
    async with (
        run_ours(rig, "gateway", "worker", **settings) as empty,
        run_ours(rig, "gateway", "worker", **settings) as full,
    ):
        await full.sql.execute(_FILL_LEDGER, _LEDGER_ROWS)
        await full.sql.execute(_FILL_COUNTERS)
        await full.sql.execute("VACUUM ANALYZE ledger, spending")
        await full.sql.execute("CHECKPOINT")
        for ours in (empty, full):
            await (await ours.operator()).call("PUT", "/v1/orgs/acme/limits", json=HIGH_LIMITS)
        askers = [asker(ours, "user0", "acme") for ours in (empty, full)]
        pairs = [
            [(await rig.turn(ask, rig.order(3, 0.001), delay=0.03)).first_token for ask in askers]
            for _ in range(_PAIRS + 10)
        ]
        none, many = (1000 * median(each) for each in zip(*pairs[10:], strict=True))
        print(
            f"first token: {none:.1f} ms with an empty ledger, {many:.1f} ms with {_LEDGER_ROWS:,} rows, "
            f"ratio {many / none:.2f}"
        )


async def backlog(rig: Rig) -> None:
    """One organisation fills every slot and the queue. Its turns never end, so only an abort frees a slot."""
    settings = {"jwt_org_claim": "org_id", "worker_turns": _SLOTS, "queue_seconds": 600}
    async with run_ours(rig, "gateway", "worker", **settings) as ours:
        members = {f"user{number}": _member(ours, f"user{number}", "acme") for number in range(100)}

        async def send(member: Client, count: int) -> None:
            for _ in range(count):
                await member.post("/v1/turns", message=rig.order(1, hold=True).message, stream=False)

        each = (_BACKLOG + _SLOTS + _TRIES) // len(members) + 1
        for member in members.values():
            await send(member, each)
        other, waits = _member(ours, "ada", "globex"), []
        for _ in range(_TRIES):
            await _until_full(ours)
            order = rig.order(1)
            async with other.start(order.message) as turn:
                running = await ours.sql.fetchrow(
                    "SELECT id, split_part(user_id, chr(31), 2) AS name FROM turns WHERE status = 'running'"
                )
                freed_at = time.perf_counter()
                await members[running["name"]].abort(running["id"])
                await asyncio.wait_for(turn.finish(), 30)
            waits.append(1000 * (order.sent_at[0] - freed_at))
        queued = await ours.sql.fetchval("SELECT count(*) FROM turns WHERE status = 'queued'")
        print(
            f"behind {queued:,} queued turns, another organisation's reaches the model "
            f"{median(waits):.0f} ms after the abort that frees a slot is sent; "
            f"at most {max(waits):.0f} ms in {_TRIES} tries"
        )


async def _until_full(ours: Ours) -> None:
    async with asyncio.timeout(30):
        while await ours.sql.fetchval("SELECT count(*) FROM turns WHERE status = 'running'") < _SLOTS:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def _member(ours: Ours, name: str, org: str) -> Client:
    member: Client = ours.cluster.user(name, org=org)
    return member


def asker(ours: Ours, name: str, org: str, **options: str) -> Ask:
    url, headers = (
        ours.cluster.of("gateway")[0].url,
        {"Authorization": f"Bearer {token_for(name, org_id=org)}"},
    )

    async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
        return await http.post(f"{url}/v1/turns", json={"message": message, **options}, headers=headers)

    return ask
