"""How soon many schedules that are due at once all start, and what that costs a live user."""

import asyncio
import time
from statistics import median, quantiles

from benchmarks.ours import cpu_seconds, cpu_seconds_since, run_ours
from benchmarks.rig import Rig

_SCHEDULES = 10_000
_IDLE_TURNS = 100
_SECONDS = 180

# Each is another user's. Half of them are in one organisation, and the rest in a hundred others.
_FILL = """
    INSERT INTO schedules (id, user_id, message, cron, timezone)
    SELECT gen_random_uuid(), 'org' || CASE WHEN n % 2 = 0 THEN 100 ELSE n / 2 % 100 END || chr(31) || n,
        $1, '0 9 1 1 *', 'Europe/Paris'
    FROM generate_series($2::integer, $3::integer - 1) n
"""
_ANY_DUE = "SELECT EXISTS (SELECT FROM schedules WHERE next_at <= now())"
_STARTS = """
    SELECT count(*), extract(epoch FROM max(t.created_at - due_at))::float8,
        extract(epoch FROM max(t.created_at - due_at) FILTER (WHERE org <> 'org100'))::float8
    FROM schedule_runs JOIN turns t ON t.id = turn_id
"""


async def due_at_once(rig: Rig, count: int = _SCHEDULES) -> None:
    async with run_ours(rig, "gateway", "worker", user_turns_per_minute=10**6) as ours:
        ask, scheduled = ours.asker("ada"), rig.order(3, at_once=True)

        async def first_token_ms() -> float:
            return 1000 * (await rig.turn(ask, rig.order(3, 0.001), delay=0.1)).first_token

        # In parts, since each new user takes a lock until the commit.
        for start in range(0, count, 1000):
            await ours.sql.execute(_FILL, scheduled.message, start, min(start + 1000, count))
        await ours.sql.execute("VACUUM ANALYZE schedules, users")
        idle = [await first_token_ms() for _ in range(_IDLE_TURNS + 5)][5:]

        before, busy = cpu_seconds(ours.pids), []
        await ours.sql.execute("UPDATE schedules SET next_at = now()")
        due = time.perf_counter()
        async with asyncio.timeout(_SECONDS):
            while await ours.sql.fetchval(_ANY_DUE) or len(scheduled.requested_at) < count:
                busy += [await first_token_ms() for _ in range(3)]
        used = cpu_seconds_since(before, ours.pids)
        started, last, last_of_small = await ours.sql.fetchrow(_STARTS)

    print(f"{started:,} of {count:,} schedules started, the last {last:.1f} s after its due time")
    print(f"the last reached the model after {scheduled.requested_at[-1] - due:.1f} s")
    print(f"the last of the small organisations started after {last_of_small:.1f} s")
    print(
        "CPU for a run: " + ", ".join(f"{name} {1000 * each / count:.2f} ms" for name, each in used.items())
    )
    for name, figure in (("median", median), ("95th percentile", lambda times: quantiles(times, n=20)[-1])):
        calm, during = figure(idle), figure(busy)
        print(f"first token, {name}: {calm:.1f} ms idle, {during:.1f} ms busy, ratio {during / calm:.2f}")
