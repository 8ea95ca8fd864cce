"""Erasing and moving reach every table, also one that is added later."""

import json
import re

import pytest

from gateway.accounts.tables import owned_tables
from tests.anabranch.running import Shell
from tests.gateway.notes.helpers import found, indexed, no_tasks, put, revisions, settled
from tests.support.belongings import SECRET, SHARED, all_rows, furnish

# Rows that are there only while some work is under way.
PASSING = {"note_tasks"}
# As a row's JSON shows it in a column that holds a file.
SECRET_IN_BYTES = SECRET.encode().hex()


@pytest.fixture
def shell(stack, tmp_path):
    return Shell(tmp_path, ANABRANCH_DATABASE_URL=stack.settings.database_url)


async def tables_with(stack, pattern):
    return {table for table, row in await all_rows(stack) if re.search(pattern, row)}


async def points(stack):
    await no_tasks(stack.sql)
    store = stack.indexer.app._pipeline._store
    return {(name, point) for name in await store.names() for point in await store.ids(name, 0, 1000)}


async def in_redis(stack):
    read = {
        b"list": lambda key: stack.redis.lrange(key, 0, -1),
        b"string": stack.redis.get,
        b"hash": stack.redis.hgetall,
    }
    keys = [key async for key in stack.redis.scan_iter()]
    return str([(key, await read.get(await stack.redis.type(key), stack.redis.dump)(key)) for key in keys])


async def test_erasing_an_organisation_leaves_nothing_of_it_and_all_of_another(stack, model, operator):
    # Its id begins like the other's, and holds what a pattern would take for a wildcard.
    neighbour = stack.user("ada", org="ac_e2")
    await indexed(neighbour, {"kept.md": "a walrus"})
    await neighbour.ask("a walrus")
    kept_rows, kept_points = await all_rows(stack), await points(stack)

    await furnish(stack, model, stack.user("ada", org="ac_e"))
    columns = await stack.sql.fetch("""
        SELECT table_name FROM information_schema.columns
        WHERE table_schema = 'public' AND column_name IN ('user_id', 'owner')
    """)
    owned = {table for (table,) in columns}
    assert {table.name for table, _ in owned_tables()} == owned
    assert owned - PASSING - await tables_with(stack, r'"ac_e\\u001f') == set(), "`furnish` must fill these"
    assert await tables_with(stack, SECRET_IN_BYTES) >= {"attachments", "job_pieces"}
    assert await tables_with(stack, SECRET) >= {"jobs", "shares", "feedback"}
    assert SECRET in await in_redis(stack) and await points(stack) > kept_points
    calls = await stack.sql.fetchval("SELECT count(*) FROM ledger")

    admin = stack.user("boss", admin=True, org="ac_e")
    assert await admin.refusal("DELETE", "/v1/orgs/ac_e") == (403, "operator_only")
    assert await operator.refusal("DELETE", "/v1/orgs/") == (404, "not_found")
    for _ in range(2):
        await operator.delete("/v1/orgs/ac_e")

    assert await tables_with(stack, f"{SECRET}|{SHARED}|{SECRET_IN_BYTES}") == set()
    assert await tables_with(stack, r"ac_e(?!2)") == {"audit_log"}
    assert not re.search(f"{SECRET}|{SHARED}", await in_redis(stack))
    assert await points(stack) == kept_points
    assert kept_rows <= await all_rows(stack)
    assert await stack.sql.fetchval("SELECT count(*) FROM ledger") == calls
    assert (await operator.get("/v1/audit", org="ac_e"))["items"][0]["action"] == "org.erase"
    assert (await admin.get("/v1/audit"))["items"] == []


async def test_an_erased_members_calls_stay_on_the_organisations_bill(stack, model):
    await furnish(stack, model, stack.user("zed", org="initech"))
    admin = stack.user("boss", admin=True, org="initech")
    calls = "SELECT count(*) FROM ledger WHERE org = 'initech'"
    before = await stack.sql.fetchval(calls)
    await admin.delete("/v1/users/zed")
    assert await tables_with(stack, f'zed"|{SECRET}|{SECRET_IN_BYTES}') == {"audit_log"}
    assert await stack.sql.fetchval(calls) == before
    assert await found(admin, SHARED) == [f"@org/{SHARED}.md"]


async def test_a_move_takes_everything_along_and_keeps_what_was_there(stack, model, shell):
    before, after = stack.user("grace"), stack.user("grace", org="hooli")
    *_, live, _ = things = await furnish(stack, model, before)
    await indexed(before, {"@org/mine.md": "a private walrus"})
    await indexed(after, {"diary.md": "the newer diary"})
    assert (
        await after.request("POST", "/api/chat", json={"message": "hi", "sessionId": "standup"})
    ).is_success
    had = await tables_with(stack, r'(user_id|owner)": "grace"')

    refused = await shell.call("users", "move", "grace", "--org", "hooli")
    assert (refused.returncode, "turn running" in refused.stderr) == (1, True)
    await before.abort(live["turn_id"])
    moved = await shell.call("users", "move", "grace", "--org", "hooli")
    assert moved.stdout.splitlines() == [
        "@org/mine.md is now my @org/mine.md",
        "diary.md is now diary (2).md",
    ]

    assert await tables_with(stack, r'(user_id|owner)": "grace"') == set()
    assert await tables_with(stack, r'"hooli\\u001fgrace"') >= had
    again = await shell.call("users", "move", "grace", "--org", "hooli")
    assert (again.returncode, "no such user" in again.stderr) == (1, True)

    await settled(after)
    assert (await found(after, SECRET))[0] == "diary (2).md"
    assert (await found(after, "walrus"))[0] == "my @org/mine.md"
    assert await found(before, SECRET) == await found(stack.user("colleague", org="hooli"), "walrus") == []
    assert len(await revisions(after, "diary (2).md")) == 2
    assert (await after.get("/v1/notes/diary.md"))["text"] == "the newer diary"
    assert [note["path"] for note in (await after.get("/v1/notes", deleted=True))["items"]] == [
        f"{SECRET}.md"
    ]
    assert (await after.ask("more", chat_id=things[0]["chat_id"])).last["type"] == "turn_done"
    assert await stack.sql.fetchval(
        """
        SELECT stored_bytes = (
            SELECT sum(stored_bytes) FROM note_revisions JOIN notes n ON n.id = note_id
            WHERE n.owner = o.owner
        ) + (SELECT sum(stored_bytes) FROM attachments WHERE user_id = o.owner)
        FROM note_owners o WHERE owner LIKE 'hooli_grace'
        """
    )


async def test_a_move_between_organisations_leaves_the_bill_and_the_admins_role_behind(stack, shell):
    user = stack.user("linus", org="first")
    user.token = (await shell.call("keys", "create", "linus", "--org", "first", "--admin")).stdout.strip()
    turn = await user.ask("hello")
    await put(user, "@org/stays.md", "the first one's")

    assert (await shell.call("users", "move", "linus", "--from", "first", "--org", "second")).returncode == 0
    me = await user.get("/v1/me")
    assert (me["org"], me["admin"]) == ("second", False)
    assert await user.texts(turn.chat_id) == ["hello", "echo: hello"]
    assert "stays" not in json.dumps(await user.get("/v1/notes"))
    assert await stack.sql.fetchval("SELECT org FROM ledger WHERE turn_id = $1", turn.turn_id) == "first"
