"""What retention costs everyone else, while it erases one organisation's backlog of idle chats."""

import asyncio
import time
from statistics import median, quantiles

from arq import create_pool
from arq.connections import RedisSettings

from benchmarks.ours import run_ours
from benchmarks.rig import Rig
from shared.jobs import QUEUE, serialize

_CHATS = 100_000
_CHATS_OF_A_USER = 200
_IDLE_TURNS = 100
_SECONDS = 600

# Each chat has its root, a question and an answer of 1 KB, and their turn.
_FILL = """
    INSERT INTO orgs (owner) VALUES ('acme' || chr(31));
    INSERT INTO users (user_id)
    SELECT 'acme' || chr(31) || 'user' || n FROM generate_series(0, ({chats} - 1) / {each}) n;
    -- The rows are valid, and their triggers would take longer than the measurement.
    SET session_replication_role = replica;
    INSERT INTO chats (id, uid, user_id, leaf_id, updated_at)
    SELECT 1e9 + n, gen_random_uuid(), 'acme' || chr(31) || 'user' || n / {each}, 1e9 + 3 * n + 2,
        now() - interval '40 days'
    FROM generate_series(0, {chats} - 1) n;
    INSERT INTO chat_messages (id, uid, chat_id, parent_id, session_id, role, content)
    SELECT 1e9 + n, gen_random_uuid(), 1e9 + n / 3, CASE WHEN n % 3 > 0 THEN 1e9 + n - 1 END,
        gen_random_uuid(), (ARRAY['system', 'user', 'assistant'])[n % 3 + 1],
        repeat('word ', (ARRAY[0, 20, 200])[n % 3 + 1])
    FROM generate_series(0, 3 * {chats} - 1) n;
    INSERT INTO turns (id, user_id, chat_id, question_id, answer_id, session_id, spec, status, ended_at)
    SELECT gen_random_uuid(), user_id, id, leaf_id - 1, leaf_id, gen_random_uuid(), '{{}}', 'done', updated_at
    FROM chats WHERE id >= 1e9;
    RESET session_replication_role;
"""
_ANY_LEFT = "SELECT EXISTS (SELECT FROM chats WHERE id >= 1000000000)"


async def retention(rig: Rig, chats: int = _CHATS) -> None:
    async with run_ours(rig, "gateway", "worker", user_turns_per_minute=10**6) as ours:
        ask = ours.asker("ada")

        async def first_token_ms() -> float:
            return 1000 * (await rig.turn(ask, rig.order(3, 0.001), delay=0.05)).first_token

        await ours.sql.execute(_FILL.format(chats=chats, each=_CHATS_OF_A_USER))
        await ours.sql.execute("VACUUM ANALYZE chats, chat_messages, turns, users")
        await ours.sql.execute("CHECKPOINT")
        idle = [await first_token_ms() for _ in range(_IDLE_TURNS + 5)][5:]

        await ours.sql.execute("UPDATE orgs SET retention_days = 30")
        # The job would otherwise start on the hour.
        redis = await create_pool(RedisSettings.from_dsn(ours.stores.redis.url), job_serializer=serialize)
        await redis.enqueue_job("apply_retention", _queue_name=QUEUE)
        await redis.aclose()
        started, busy = time.perf_counter(), []
        async with asyncio.timeout(_SECONDS):
            while await ours.sql.fetchval(_ANY_LEFT):
                busy += [await first_token_ms() for _ in range(5)]
        seconds = time.perf_counter() - started

    print(f"erased {chats:,} chats in {seconds:.0f} s, beside {len(busy)} turns of another user")
    for name, figure in (("median", median), ("95th percentile", lambda times: quantiles(times, n=20)[-1])):
        before, during = figure(idle), figure(busy)
        print(f"first token, {name}: {before:.1f} ms idle, {during:.1f} ms busy, ratio {during / before:.2f}")
