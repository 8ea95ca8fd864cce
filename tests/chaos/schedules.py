"""Schedules that are due every few seconds during the faults. Each due time must start one turn."""

from collections import Counter
from contextlib import asynccontextmanager
from functools import partial

import asyncpg

from tests.support.waiting import eventually

SETTINGS = {"min_schedule_interval_seconds": 1, "schedule_runs_kept": 10**6, "max_schedule_failures": 10**6}
SCHEDULED = "[scheduled]"
_ORGS = ("acme", "globex", None)

# Whenever a schedule's `next_at` moves on, the due time that it had has been dealt with.
_RECORD_DUE_TIMES = """
    CREATE TABLE chaos_due_times (schedule_id uuid, due_at timestamptz);
    CREATE FUNCTION chaos_record_due_time() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO chaos_due_times VALUES (OLD.id, OLD.next_at);
        RETURN NULL;
    END $$;
    CREATE TRIGGER chaos_due_time AFTER UPDATE ON schedules FOR EACH ROW
    WHEN (NEW.next_at <> OLD.next_at) EXECUTE FUNCTION chaos_record_due_time();
"""
_TURNS = """
    SELECT id::text, spec -> 'custom_data' ->> 'schedule_id' AS schedule_id,
        (spec -> 'custom_data' ->> 'due_at')::timestamptz AS due_at, created_at, ended_at
    FROM turns WHERE spec -> 'custom_data' ? 'schedule_id' ORDER BY created_at
"""
# It takes only those that no gateway has claimed, so that no run is under way when the checks begin.
_STOP = """
    WITH stopped AS (UPDATE schedules SET next_at = NULL WHERE claimed_until IS NULL AND next_at IS NOT NULL)
    SELECT NOT EXISTS (SELECT FROM schedules WHERE next_at IS NOT NULL)
"""


@asynccontextmanager
async def running_schedules(cluster, database_url):
    connect = partial(asyncpg.create_pool, database_url, min_size=1)
    async with connect() as sql:
        await sql.execute(_RECORD_DUE_TIMES)
    for number, org in enumerate(_ORGS):
        body = {
            "message": f"{SCHEDULED} <{10**6}-{number}>",
            "cron": "*/3 * * * * *",
            "timezone": "Europe/Paris",
        }
        await cluster.user(org=org).post("/v1/schedules", **body)
    yield
    async with connect() as sql:
        await eventually(lambda: sql.fetchval(_STOP), seconds=60)


async def scheduled_turns(sql):
    """Returns each scheduled turn's id and question."""
    asked = """
        SELECT t.id::text, question.content AS question FROM turns t
        JOIN chat_messages question ON question.id = t.question_id
        WHERE t.spec -> 'custom_data' ? 'schedule_id'
    """
    return await sql.fetch(asked)


async def find_schedule_violations(sql):
    """Returns the violations, and how many cases of each kind were checked."""
    turns, checked = await sql.fetch(_TURNS), Counter()
    due = Counter(map(tuple, await sql.fetch("SELECT schedule_id::text, due_at FROM chaos_due_times")))
    rows = await sql.fetch("SELECT schedule_id::text, due_at, turn_id::text, outcome FROM schedule_runs")
    runs = {(row["schedule_id"], row["due_at"]): row for row in rows}
    started = {}
    for turn in turns:
        started.setdefault((turn["schedule_id"], turn["due_at"]), []).append(turn["id"])

    found = []
    for key in due.keys() | runs.keys() | started.keys():
        run = runs.get(key)
        is_skipped = run and run["outcome"] == "skipped"
        checked["skipped runs" if is_skipped else "scheduled turns"] += 1
        if due[key] != 1 or not run or started.get(key, []) != ([] if is_skipped else [run["turn_id"]]):
            found.append(f"{key} was due {due[key]} times, has the run {run}, and started {started.get(key)}")
    last_end = {}
    for turn in turns:
        if turn["created_at"] < last_end.get(turn["schedule_id"], turn["created_at"]):
            found.append(f"{turn['id']} started before its schedule's last turn had ended")
        last_end[turn["schedule_id"]] = turn["ended_at"]
    return found + ([] if checked["scheduled turns"] else ["the run had no scheduled turn to check"]), checked
