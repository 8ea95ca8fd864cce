"""Chats that were idle for longer than their organisation keeps them are erased."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from prometheus_client import REGISTRY

from agent_worker import jobs, retention
from agent_worker.purge import purge_bin
from agent_worker.retention import erase_idle_chats
from tests.gateway.support.helpers import lines_of, share, start_replay
from tests.support.belongings import SECRET, all_rows, furnish
from tests.support.waiting import eventually


def backends_of(stack):
    return stack.workers[0].app.state.context.backends


async def keep_for(stack, org, days):
    await stack.sql.execute("UPDATE orgs SET retention_days = $2 WHERE org = $1", org, days)


async def idle_for(stack, days, *chat_ids):
    idle = "UPDATE chats SET updated_at = now() - $1 * interval '1 day' WHERE uid = ANY ($2)"
    await stack.sql.execute(idle, days, chat_ids)


async def idle_chat(stack, user, days):
    chat_id = (await user.post("/v1/chats"))["id"]
    await idle_for(stack, days, chat_id)
    return chat_id


async def chats_of(user):
    return {chat["id"] for chat in (await user.get("/v1/chats"))["items"]}


async def test_retention_leaves_what_a_purge_leaves(stack, model):
    async def traces(org):
        """Counts the rows, by table, that hold the user's text or name their chats."""
        rows = await all_rows(stack) - before
        # How many calls embed the notes depends on when the indexer wakes, and is no matter of the chats.
        rows = {(table, row) for table, row in rows if json.loads(row).get("purpose") != "embedding"}
        found = [table for table, row in rows if SECRET in row or org in row]
        return sorted(table for table in found if table not in ("audit_log", "turn_starts"))

    left = {}
    for org in ("purging", "retaining"):
        before, user = await all_rows(stack), stack.user(org=org)
        things = await furnish(stack, model, user)
        await user.abort(things[3]["turn_id"])
        chat_ids = {each["chat_id"] for each in things}
        assert {"chat_messages", "feedback", "shares", "jobs"} <= set(await traces(org))
        if org == "purging":
            for chat_id in chat_ids:
                await user.delete(f"/v1/chats/{chat_id}", purge=True)
        else:
            await keep_for(stack, org, 30)
            await idle_for(stack, 31, *chat_ids)
            assert not await erase_idle_chats(backends_of(stack), 60)
        left[org] = await traces(org)
        async for key in stack.redis.scan_iter(_type="list"):
            assert SECRET not in str(await stack.redis.lrange(key, 0, -1))

    assert left["retaining"] == left["purging"]
    assert not {"chats", "chat_messages", "turns", "feedback", "shares", "jobs"} & set(left["retaining"])
    # Only the attachment that was never sent.
    assert left["retaining"].count("attachments") == 1


async def test_an_organisation_s_setting_replaces_the_default_in_a_chain_of_jobs(new_stack, monkeypatch):
    monkeypatch.setattr(jobs, "_RETENTION_SECONDS", 0)
    stack = await new_stack(workers=0, jwt_org_claim="org_id", retention_days=30, retention_batch=2)
    users = {org: stack.user("ada", org=org) for org in (None, "brief", "long")}
    made = {
        org: [await idle_chat(stack, user, days) for days in (1, 10, 40, 50)] for org, user in users.items()
    }
    await keep_for(stack, "brief", 7)
    await keep_for(stack, "long", 365)
    counted = REGISTRY.get_sample_value("anabranch_retention_erased_chats_total")

    await stack.add_worker()
    await eventually(
        lambda: REGISTRY.get_sample_value("anabranch_retention_erased_chats_total") == counted + 5
    )

    assert [await chats_of(user) for user in users.values()] == [
        set(made[None][:2]),
        set(made["brief"][:1]),
        set(made["long"]),
    ]
    entries = (await stack.user("boss", admin=True, org="brief").get("/v1/audit"))["items"]
    assert [(each["action"], each["target"]) for each in entries] == [
        ("retention.erase", 'ada {"chats":1}'),
        ("retention.erase", 'ada {"chats":2}'),
    ]


async def test_nothing_is_erased_without_a_setting(stack):
    user = stack.user(org="hoarding")
    chat_id = await idle_chat(stack, user, 10_000)
    assert not await erase_idle_chats(backends_of(stack), 60)
    assert await chats_of(user) == {chat_id}


async def test_a_chat_with_a_live_turn_is_not_idle(stack, model):
    user, go_on = stack.user(org="working"), asyncio.Event()
    model.script(["So far", go_on])
    async with user.start("Hi") as turn:
        await turn.until_answer("So far")
        await keep_for(stack, "working", 1)
        await idle_for(stack, 2, turn.chat_id)
        assert not await erase_idle_chats(backends_of(stack), 60)
        go_on.set()
        assert (await turn.finish()).last["type"] == "turn_done"
    assert await chats_of(user) == {turn.chat_id}


async def test_a_chat_whose_user_comes_back_during_its_batch_is_kept(stack, monkeypatch):
    user, at_rest = stack.user(org="returning"), retention.chats_at_rest
    kept, _ = [await idle_chat(stack, user, 2) for _ in range(2)]
    await keep_for(stack, "returning", 1)

    @asynccontextmanager
    async def overtaken(*arguments):
        await user.ask("I am back", chat_id=kept)
        async with at_rest(*arguments) as locked:
            yield locked

    monkeypatch.setattr(retention, "chats_at_rest", overtaken)
    await erase_idle_chats(backends_of(stack), 60)
    assert await chats_of(user) == {kept}


async def test_retention_reaches_inspections_and_the_files_of_replays(stack):
    user, admin = stack.user(org="replaying"), stack.user(admin=True, org="replaying")
    old, recent = await user.ask("long forgotten"), await user.ask("recent")
    for turn in (old, recent):
        await share(user, turn)
    job = await start_replay(admin, [old, recent])
    assert len(await lines_of(admin, job)) == 2

    await keep_for(stack, "replaying", 1)
    await idle_for(stack, 2, old.chat_id)
    await erase_idle_chats(backends_of(stack), 60)

    assert [line["question"] for line in await lines_of(admin, job)] == ["recent"]
    assert (await admin.refusal("GET", f"/v1/turns/{old.turn_id}/requests"))[0] == 404
    assert [table for table, row in await all_rows(stack) if "long forgotten" in row] == []


@pytest.mark.parametrize("cause", ["retention", "bin"])
async def test_a_chat_that_cannot_be_erased_holds_up_no_other(stack, cause):
    ada, bob = (stack.user(name, org=f"stuck-{cause}") for name in ("ada", "bob"))
    made = [(ada, await idle_chat(stack, ada, days)) for days in (5, 4, 3)]
    made.append((bob, await idle_chat(stack, bob, 3)))
    stuck, chat_ids = made[0][1], [chat_id for _, chat_id in made]
    failures = ("anabranch_erasures_failed_total", {"cause": cause})
    counted = REGISTRY.get_sample_value(*failures) or 0
    await stack.sql.execute("CREATE TABLE obstacle (chat bigint REFERENCES chats)")
    try:
        await stack.sql.execute("INSERT INTO obstacle SELECT id FROM chats WHERE uid = $1", stuck)
        if cause == "bin":
            for user, chat_id in made:
                await user.delete(f"/v1/chats/{chat_id}")
            await purge_bin(backends_of(stack).db, bin_days=0)
        else:
            await keep_for(stack, f"stuck-{cause}", 1)
            # As in a chain of jobs, each of which has time for one batch.
            place = None
            while place := await erase_idle_chats(backends_of(stack), 0, place):
                pass
    finally:
        await stack.sql.execute("DROP TABLE obstacle")
    left = await stack.sql.fetch("SELECT uid::text FROM chats WHERE uid = ANY ($1)", chat_ids)
    assert ([row["uid"] for row in left], REGISTRY.get_sample_value(*failures)) == ([stuck], counted + 1)
