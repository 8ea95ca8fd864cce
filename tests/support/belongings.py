"""Gives a user one thing of every kind, for the tests that isolate, erase and move all that a user has.

A new table with a `user_id` or an `owner` needs a row from `furnish`, or the test of erasing fails.
"""

import asyncio
import json
from uuid import UUID

from gateway.auth.keys import create_key, describe_key
from shared.owners import org_key, owner_key
from tests.gateway.notes.helpers import put, revisions, settled

SECRET = "zanzibar"
# What the user's colleagues may read too.
SHARED = "timbuktu"

# A real export would take a process of its own, and its ZIP would hide the text from a search.
_ENDED_EXPORT = f"""
    WITH job AS (
        INSERT INTO jobs (id, user_id, admin, kind, status, ended_at, size, progress)
        SELECT gen_random_uuid(), user_id, false, 'export', 'done', now(), {len(SECRET)},
            '{{"skipped": [{{"name": "{SECRET}", "why": "It is here already."}}]}}'
        FROM chats WHERE uid = $1 RETURNING id
    )
    INSERT INTO job_pieces (job_id, position, bytes) SELECT id, 0, '{SECRET}' FROM job RETURNING job_id
"""
_FAILED_DELIVERY = """
    INSERT INTO webhook_deliveries (id, webhook, type, user_id, ids, status)
    VALUES (gen_random_uuid(), 'app', 'turn.done', $1, '{}', 'failed') RETURNING id
"""


async def furnish(stack, model, user):
    """Gives the ids of the things, by the names that routes give them. It needs an indexer and a worker.

    There is one set of ids each for an ended turn, a deleted one, a binned one, a live one, and an answer.
    """
    org = (await user.get("/v1/me"))["org"]
    admin = stack.user("boss", admin=True, org=org)
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        key = await describe_key(conn, await create_key(conn, user.id, org=org, label=SECRET))
    await stack.sql.execute("INSERT INTO allowances (owner) VALUES ($1)", owner_key(user.id, org))
    delivery_id = await stack.sql.fetchval(_FAILED_DELIVERY, owner_key(user.id, org))

    for text in (SECRET, f"{SECRET} again"):
        await put(user, "diary.md", text, tag=SECRET)
    await put(user, f"{SECRET}.md", SECRET)
    await user.delete(f"/v1/notes/{SECRET}.md")
    if org:
        await put(admin, f"@org/{SHARED}.md", f"{SHARED} handbook", tag=SHARED)
        # By SQL, since the route needs settings that few stacks have.
        own_model = org_key(org), json.dumps({"id": SHARED, "base_url": model.url})
        await stack.sql.execute("INSERT INTO org_models VALUES ($1, 'helper', $2, '')", *own_model)
        await admin.call("PUT", "/v1/agents/helper", json={"description": SHARED, "prompt": SHARED})
    await settled(user)

    sent, _unused = [
        await user.call("POST", "/v1/attachments", params={"name": f"{SECRET}.txt"}, content=SECRET)
        for _ in range(2)
    ]
    ended = await user.ask(SECRET, attachments=[sent["id"]])
    await user.call(
        "PUT", f"/v1/messages/{ended.answer_id}/feedback", json={"rating": "up", "comment": SECRET}
    )
    memory = await user.post("/v1/memories", text=SECRET)
    deleted = await user.ask(SECRET, chat_id=ended.chat_id)
    await user.delete(f"/v1/messages/{deleted.question_id}")
    binned = await user.ask(SECRET)
    await user.delete(f"/v1/chats/{binned.chat_id}")
    model.script([SECRET, asyncio.Event()])
    body = {"message": SECRET, "sessionId": "standup", "on_disconnect": "continue"}
    async with user.open("POST", "/api/chat", json=body) as live:
        await live.until_answer(SECRET)

    job_id = await stack.sql.fetchval(_ENDED_EXPORT, ended.chat_id)
    await user.post(f"/v1/chats/{ended.chat_id}/shares", audience="anyone")
    share = await user.post(f"/v1/chats/{ended.chat_id}/shares", audience="org")

    schedule = await user.post("/v1/schedules", message=SECRET, at="2999-01-01T09:00", timezone="UTC")
    skipped_run = "INSERT INTO schedule_runs (schedule_id, due_at, outcome) VALUES ($1, now(), 'skipped')"
    await stack.sql.execute(skipped_run, schedule["id"])

    in_all = {
        "schedule_id": schedule["id"],
        "attachment_id": sent["id"],
        "delivery_id": delivery_id,
        "job_id": job_id,
        "memory_id": memory["id"],
        "key_id": key.id,
        "share_id": share["id"],
        "token": share["token"],
        "org": org,
        "name": "helper",
        "model_url": model.url,
        "user_id": user.id,
        "chat": "standup",
        "path": "diary.md",
        "revision_id": (await revisions(user, "diary.md"))[-1]["id"],
    }

    def ids_of(turn, message_id):
        ids = {"chat_id": turn.chat_id, "turn_id": turn.turn_id, "message_id": message_id}
        digits = UUID(turn.turn_id).hex
        return in_all | ids | {"response_id": f"resp_{digits}", "item_id": f"msg_{digits}_1"}

    questions = [ids_of(turn, turn.question_id) for turn in (ended, deleted, binned, live)]
    return [*questions, ids_of(ended, ended.answer_id)]


async def all_rows(stack):
    """Gives every row of the database as its table and its JSON, less what changes by itself."""
    rows, changing = set(), "'lease_until' - 'last_seen_at'"
    for (table,) in await stack.sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        if table not in ("feeds", "index_leader", "last_sweep", "note_collections", "workers"):
            found = await stack.sql.fetch(f"SELECT (to_jsonb(t) - {changing})::text FROM {table} t")
            rows |= {(table, row) for (row,) in found}
    return rows
