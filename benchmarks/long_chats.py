"""A chat of 10,000 messages beside one of 20, in a database of a million."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from statistics import median

from benchmarks.ours import Ours, run_ours
from benchmarks.rig import Rig
from tests.support.client import Client

_TABLES = ("chats", "chat_messages", "turns", "ledger")

# Chats of alternating questions and answers, each answer with its turn and its row in the ledger.
_FILL = """
    WITH first AS (
        SELECT setval('chat_messages_id_seq', nextval('chat_messages_id_seq') + $2::int * ($3::int + 1))
            - $2 * ($3 + 1) AS id
    ), chat AS (
        INSERT INTO chats (uid, user_id, title, leaf_id)
        SELECT gen_random_uuid(), $1::text || n % $4::int, 'Filled', first.id + n * ($3 + 1) + $3
        FROM first, generate_series(0, $2 - 1) n
        RETURNING id, uid, user_id, leaf_id - $3 AS root
    ), message AS (
        INSERT INTO chat_messages (id, chat_id, parent_id, uid, session_id, turn_id, role, content)
        SELECT root + n, id, nullif(root + n - 1, root - 1), gen_random_uuid(), gen_random_uuid(),
            CASE WHEN n > 0 AND n % 2 = 0 THEN gen_random_uuid() END,
            CASE WHEN n = 0 THEN 'system' WHEN n % 2 = 1 THEN 'user' ELSE 'assistant' END,
            CASE WHEN n = 0 THEN '' ELSE repeat('some words ', 10) END
        FROM chat, generate_series(0, $3) n
        RETURNING *
    ), turn AS (
        INSERT INTO turns (id, user_id, chat_id, question_id, answer_id, session_id, spec, status,
            created_at, ended_at)
        SELECT turn_id, user_id, chat_id, parent_id, message.id, session_id, '{"model": "paced"}', 'done',
            $5, $5
        FROM message JOIN chat ON chat.id = chat_id WHERE turn_id IS NOT NULL
    ), call AS (
        INSERT INTO ledger (id, user_id, chat_uid, turn_id, round, purpose, model, status, prompt_tokens,
            estimated, created_at)
        SELECT turn_id, user_id, chat.uid, turn_id, 1, 'answer', 'paced', 'done', 10, false, $5
        FROM message JOIN chat ON chat.id = chat_id WHERE turn_id IS NOT NULL
    )
    SELECT uid FROM chat LIMIT 1
"""


async def long_chats(rig: Rig, other_chats: int = 10_000) -> None:
    """The long chat has no summary, as after an import, so its first turn has to make one."""
    async with run_ours(rig, "gateway", "worker", user_turns_per_minute=1000) as ours:
        await ours.sql.execute("SET enable_seqscan = off")
        long_ago = await ours.sql.fetchval("SELECT now() - interval '2 days'")
        for _ in range(10):
            await ours.sql.execute(_FILL, "other", other_chats // 10, 100, 500, long_ago)
        short, long = [await ours.sql.fetchval(_FILL, "me", 1, size, 1, long_ago) for size in (20, 10_000)]
        await ours.sql.execute("VACUUM ANALYZE")
        await ours.sql.execute("CHECKPOINT")
        print(f"{await ours.sql.fetchval('SELECT count(*) FROM chat_messages'):,} messages in the database")
        user, chats = ours.cluster.user("me0"), (str(short), str(long))
        await _compare_chats(rig, ours, user, chats)
        await _count_rows_read(rig, ours, user, chats[0])


async def _compare_chats(rig: Rig, ours: Ours, user: Client, chats: tuple[str, str]) -> None:
    sizes = {}

    async def first_token(chat: str) -> float:
        order = rig.order(3, 0.001)
        timing = await rig.turn(ours.asker(user.id, chat_id=chat), order, delay=0.03)
        sizes[chat] = order.request_bytes
        return timing.first_token

    async def newest_page(chat: str) -> float:
        return await _timed(user.get(f"/v1/chats/{chat}/messages", limit=20))

    async def switch(chat: str) -> float:
        """Away and back. The answer is a page, which by now is full in both chats."""
        return await _timed(*(user.post(f"/v1/messages/{each}/activate") for each in versions[chat])) / 2

    await _side_by_side("newest page", newest_page, chats)
    await rig.first_token_ms(ours.asker(), turns=1)
    before = rig.summaries
    short, long = [1000 * await first_token(chat) for chat in chats]
    print(f"first token of the first turn: {short:.1f} ms in the short chat, {long:.1f} ms in the long one")
    print(f"  that turn asked for {rig.summaries - before} summaries, which the model wrote at once")
    await _side_by_side("first token of later turns", first_token, chats)
    print(f"  the last requests to the model had {sizes[chats[0]]:,} and {sizes[chats[1]]:,} bytes")
    versions = {}
    for chat in chats:
        turn = await user.ask(rig.order(1).message, chat_id=chat)
        versions[chat] = turn.answer_id, (await user.regenerate(turn.answer_id)).answer_id
    await _side_by_side("switching a recent version", switch, chats)


async def _side_by_side(
    name: str, measure: Callable[[str], Awaitable[float]], chats: tuple[str, str]
) -> None:
    pairs = [[await measure(chat) for chat in chats] for _ in range(31)]
    short, long = (1000 * median(each) for each in zip(*pairs, strict=True))
    print(
        f"{name}: {short:.1f} ms in the short chat, {long:.1f} ms in the long one, ratio {long / short:.2f}"
    )


async def _timed(*steps: Awaitable[object]) -> float:
    started = time.perf_counter()
    for step in steps:
        await step
    return time.perf_counter() - started


async def _count_rows_read(rig: Rig, ours: Ours, user: Client, chat: str) -> None:
    """Rows, not plans: a scan of a whole index would be no better than one of a whole table."""
    before = await _rows_read(ours)
    turn = await user.ask(rig.order(1).message, {"Idempotency-Key": "k"}, chat_id=chat)
    await user.edit(turn.question_id, rig.order(1).message)
    await user.regenerate(turn.answer_id)
    async with user.start(rig.order(1, hold=True).message, chat_id=chat) as live:
        await user.abort(live.turn_id)
    for path in ("", "/messages", "/tree"):
        await user.get(f"/v1/chats/{chat}{path}")
    await user.get(f"/v1/messages/{turn.question_id}/versions")
    await user.get("/v1/chats", q="nowhere")
    await user.get("/v1/chats")
    await user.get("/v1/usage", group_by="chat")
    for thing in (f"/v1/messages/{turn.question_id}", f"/v1/chats/{chat}"):
        await user.delete(thing)
        await user.post(f"{thing}/restore")
    await user.delete(f"/v1/chats/{chat}", purge=True)
    await ours.cluster.user(admin=True).delete("/v1/users/other1")
    print("one request of each kind, and erasing a user of 20 chats, read in all:")
    for table, (scans, read, rows) in (await _rows_read(ours)).items():
        print(
            f"  {table}: {read - before[table][1]:,} of {rows:,} rows, {scans - before[table][0]} table scans"
        )


async def _rows_read(ours: Ours) -> dict[str, tuple[int, int, int]]:
    # A session reports its counts at the latest when it ends. The services open new ones by themselves.
    await ours.sql.execute("""
        SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
    """)
    await ours.sql.execute("SELECT pg_stat_force_next_flush()")
    await asyncio.sleep(1)
    query = """
        SELECT relname, seq_scan, n_live_tup,
            seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid) AS read
        FROM pg_stat_user_tables t WHERE relname = ANY ($1)
    """
    rows = await ours.sql.fetch(query, _TABLES)
    return {row["relname"]: (row["seq_scan"], int(row["read"]), row["n_live_tup"]) for row in rows}
