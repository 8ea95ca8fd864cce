"""What must be true of every turn once the faults are over."""

import json
import math
import re
from collections import Counter, defaultdict

from prometheus_client.parser import text_string_to_metric_families
from redis.asyncio import Redis

from tests.support.counters import COUNTERS_THAT_DIFFER
from tests.support.tree_rules import broken_tree_rules

STATUS_OF = {"turn_done": "done", "aborted": "aborted", "error": "failed"}
# Three broken model calls in a row, or three lost workers, are meant to fail a turn.
FAIR_FAILURES = {"model_interrupted", "model_unavailable", "worker_lost"}

METRICS_TOKEN = "metrics-token-of-the-chaos-run"

_MUST_BE_EMPTY = {
    "a counter differs from the ledger": COUNTERS_THAT_DIFFER,
    "a turn is left live": "SELECT id FROM turns WHERE ended_at IS NULL",
    "a ledger row is left open": "SELECT turn_id FROM ledger WHERE status = 'started'",
    # Each fact is new, so a result that finds it there already is of a call that ran twice.
    "a memory was not written exactly once with its result": """
        SELECT id FROM (
            SELECT id::text, 1 AS stored, 0 AS results FROM memories
            UNION ALL
            SELECT substring(content FROM '[0-9a-f-]{36}'), 0, 1 + (content LIKE 'That%')::integer
            FROM chat_messages WHERE role = 'tool' AND content ~ '^(Remembered as|That is memory) '
        ) each_write GROUP BY id HAVING sum(stored) <> 1 OR sum(results) <> 1
    """,
    "a note was not written exactly once with its result": """
        SELECT path FROM (
            SELECT n.path, 1 AS revisions, 0 AS results FROM notes n JOIN note_revisions r ON r.note_id = n.id
            UNION ALL
            SELECT substring(content FROM 'Saved (.*) as revision'), 0, 1 FROM chat_messages
            WHERE role = 'tool' AND content LIKE 'Saved %'
        ) each_write GROUP BY path HAVING sum(revisions) <> 1 OR sum(results) <> 1
    """,
}


async def find_violations(load, other_turns, model, sql, redis_urls, may_fail):
    """`other_turns` are the rows of the turns that the load's own clients did not send."""
    found = await broken_tree_rules(sql)
    for rule, query in _MUST_BE_EMPTY.items():
        found += [f"{rule}: {row[0]}" for row in await sql.fetch(query)]
    found += [f"the model was sent an invalid history: {reason}" for reason, _ in model.refused]
    found += await _readers_against_rows(load.turns, len(other_turns), sql, may_fail)
    found += await _calls_against_ledger(load.turns, other_turns, model, sql)
    for url in redis_urls:
        async with Redis.from_url(url) as redis:
            found += [
                f"{key} never expires"
                async for key in redis.scan_iter("anabranch:turn:*", count=1000)
                if await redis.ttl(key) == -1
            ]
    return found


async def counted_by(http, processes):
    """Sums the tokens and the cost in these processes' metrics."""
    counts = Counter()
    for process in processes:
        assert process.alive, f"the {process.kind} died by itself: {process.log.read_text()[-4000:]}"
        page = await http.get(f"{process.url}/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}"})
        for family in text_string_to_metric_families(page.raise_for_status().text):
            if family.name in ("anabranch_tokens", "anabranch_cost"):
                counts[family.name.removeprefix("anabranch_")] += sum(each.value for each in family.samples)
    return counts


async def counted_in_ledger(sql):
    sums = "SELECT sum(prompt_tokens + completion_tokens) AS tokens, sum(cost) AS cost FROM ledger"
    return Counter(dict(await sql.fetchrow(sums)))


def metrics_against_ledger(metrics, ledger, *, after_faults):
    """A process that dies takes with it what it counted since it was last read. None counts a call twice."""
    return [
        f"the metrics have {metrics[name]} {name}, and the ledger {ledger[name]}"
        for name in ("tokens", "cost")
        if not metrics[name]
        or not (math.isclose(metrics[name], ledger[name]) or (after_faults and metrics[name] < ledger[name]))
    ]


async def _readers_against_rows(turns, others, sql, may_fail):
    rows = {str(row["id"]): row for row in await sql.fetch("SELECT id, status, result FROM turns")}
    messages = defaultdict(list)
    for message in await sql.fetch("SELECT * FROM chat_messages WHERE turn_id IS NOT NULL ORDER BY id"):
        messages[str(message["turn_id"])].append(message)

    found = (
        [] if len(rows) - others == len(turns) else [f"{len(turns)} requests made {len(rows) - others} turns"]
    )
    for seen in (turn.transcript for turn in turns):
        row, stored = rows[seen.turn_id], messages[seen.turn_id]
        answer = "".join(each["content"] for each in stored if each["role"] == "assistant")
        results = [(each["tool_call_id"], each["content"]) for each in stored if each["role"] == "tool"]
        for what, reader_has, store_has in [
            ("answer", seen.answer, answer),
            ("tool results", _tool_results(seen), results),
            ("end", STATUS_OF[seen.last["type"]], row["status"]),
            ("result", seen.result, json.loads(row["result"] or "null")),
        ]:
            if reader_has != store_has:
                found.append(
                    f"{seen.turn_id}: the reader's {what}: {reader_has!r:.200}; stored: {store_has!r:.200}"
                )
        if seen.last["type"] == "error" and not (may_fail and seen.last["code"] in FAIR_FAILURES):
            found.append(f"{seen.turn_id} failed: {seen.last['code']}")
    return found


def _tool_results(seen):
    results = []
    for event in seen.events:
        if event["type"] == "reset":
            results = [
                (each["tool_call_id"], each["content"])
                for each in event["messages"]
                if each["role"] == "tool"
            ]
        elif event["type"] == "tool_call_result":
            results.append((event["id"], event["content"]))
    return results


async def _calls_against_ledger(turns, other_turns, model, sql):
    """A row may lack its call, since it is written first. A call never lacks its row."""
    question_of = {turn.transcript.turn_id: turn.question for turn in turns}
    question_of |= {row["id"]: row["question"].split()[-1] for row in other_turns}
    rows, calls, exact, reported = Counter(), Counter(), Counter(), Counter()
    for row in await sql.fetch("SELECT * FROM ledger"):
        question = question_of.get(str(row["turn_id"]))
        rows[question] += 1
        exact[question, row["prompt_tokens"], row["completion_tokens"]] += row["status"] == "done"
    for request in model.requests:
        asked = " ".join(each["content"] for each in request.body["messages"] if each["role"] == "user")
        question = re.findall(r"<\d+-\d+>", asked)[-1]
        calls[question] += 1
        if request.usage:
            reported[question, request.usage["prompt_tokens"], request.usage["completion_tokens"]] += 1
    return [f"a model call for {question} is not in the ledger" for question in calls - rows] + [
        f"the ledger has counts that the model never gave: {counts}" for counts in exact - reported
    ]
