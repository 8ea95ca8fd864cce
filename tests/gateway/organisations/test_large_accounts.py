"""What a request costs does not follow the size of the account, counted in rows and statements."""

from uuid import uuid4

import pytest
from sqlalchemy import text

from gateway.accounts import erase
from indexer.search.chats import _SERVED
from indexer.search.searcher import _among
from shared.backends import open_backends
from shared.owners import owner_key
from tests.gateway.notes.helpers import put, settled
from tests.support.belongings import all_rows
from tests.support.rows_read import rows_read
from tests.support.statements import statements_of

ROWS, FEW = 2000, 50
# Postgres may plan a statement differently from its sixth run on.
REPEATS = 8

# Each adds ROWS rows for the owner $1. Only the oldest one is what a filter below looks for.
_SERIES = f"generate_series(1, {ROWS}) n, LATERAL (SELECT now() - ({ROWS} - n) * interval '1 ms' AS at) times"
FILL = {
    "audit_log": f"""
        INSERT INTO audit_log (action, target, org)
        SELECT CASE n WHEN 1 THEN 'user.erase' ELSE 'share.create' END, n, split_part($1, chr(31), 1)
        FROM {_SERIES}
    """,
    "webhook_deliveries": f"""
        INSERT INTO webhook_deliveries (id, webhook, type, user_id, ids, status, created_at)
        SELECT gen_random_uuid(), 'app', 'turn.done', $1, '{{}}',
            CASE n WHEN 1 THEN 'failed' ELSE 'delivered' END, at
        FROM {_SERIES}
    """,
    "shares": f"""
        INSERT INTO shares (id, token, user_id, chat_id, audience, title, message_ids, created_at)
        SELECT gen_random_uuid(), gen_random_uuid(), user_id, id, 'org', 'Rivers', ARRAY[leaf_id], at
        FROM chats, {_SERIES} WHERE user_id = $1
    """,
    "feedback": f"""
        WITH answers AS (
            INSERT INTO chat_messages (chat_id, parent_id, uid, session_id, turn_id, role, content, is_active)
            SELECT id, leaf_id, gen_random_uuid(), gen_random_uuid(), gen_random_uuid(), 'assistant', n, false
            FROM chats, {_SERIES} WHERE user_id = $1 RETURNING id, content
        )
        INSERT INTO feedback (message_id, rating, share) SELECT id, 'up', content = '1' FROM answers
    """,
}


async def fill(stack, org, table):
    await stack.sql.execute(FILL[table], owner_key("boss", org))
    await stack.sql.execute("ANALYZE")


@pytest.mark.parametrize(
    ("table", "path", "filters", "found"),
    [
        ("audit_log", "/v1/audit", {}, 10),
        ("audit_log", "/v1/audit", {"action": "user.erase"}, 1),
        ("webhook_deliveries", "/v1/webhook-deliveries", {"status": "failed"}, 1),
        ("shares", "/v1/shares", {"all": True}, 10),
        ("feedback", "/v1/feedback", {"share": True}, 1),
    ],
)
async def test_a_page_reads_little_more_than_its_rows(
    stack, operator, admin, org, table, path, filters, found
):
    await admin.ask("hello")
    await fill(stack, org, table)
    caller = operator if table == "webhook_deliveries" else admin
    for _ in range(REPEATS):
        with rows_read(table) as counts:
            assert len((await caller.get(path, limit=10, **filters))["items"]) == found
        assert found <= sum(counts) < FEW


async def test_purging_a_note_reads_only_the_deliveries_about_notes(stack, admin, org):
    await put(admin, "secret.md", "a walrus")
    await settled(admin)
    await fill(stack, org, "webhook_deliveries")
    about_it = """
        UPDATE webhook_deliveries SET ids = '{"path": "secret.md"}', type = 'note.indexed'
        WHERE org = $1 AND status = 'failed'
    """
    await stack.sql.execute(about_it, org)
    with rows_read("webhook_deliveries") as counts:
        await admin.delete("/v1/notes/secret.md", purge=True)
    assert 0 < sum(counts) < FEW
    assert await stack.sql.fetchval("SELECT count(*) FROM webhook_deliveries WHERE org = $1", org) == ROWS - 1


async def test_a_search_of_chats_reads_only_its_hits_before_postgres_has_analysed_their_chunks(new_stack):
    stack = await new_stack()
    await stack.user().ask("hello")
    await stack.sql.execute(
        f"""
        ALTER TABLE note_chunks SET (autovacuum_enabled = false);
        INSERT INTO note_chunks (edition, revision, position, text) SELECT 1, 1, n, n FROM {_SERIES};
        ANALYZE;
        INSERT INTO note_chunks (message_id, edition, revision, position, text)
        SELECT leaf_id, 0, 0, n, n FROM chats, {_SERIES}
        """
    )
    hits = range(2 * ROWS, 2 * ROWS - 5, -1)
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'note_chunks'"
    async with open_backends(stack.settings) as backends, backends.db.transaction() as conn:
        assert list(await conn.scalars(_among(_SERVED, hits))) == list(hits)
        assert await conn.scalar(text(read)) < FEW


async def test_erasing_takes_no_more_statements_for_more_members_and_chats(stack, model, operator):
    async def statements_to_erase(members):
        org = uuid4().hex
        for number in range(members):
            for _ in range(members):
                await stack.user(f"member{number}", org=org).post("/v1/chats")
        with statements_of(None, model) as statements:
            await operator.delete(f"/v1/orgs/{org}")
        assert not await stack.sql.fetchval("SELECT count(*) FROM chats WHERE starts_with(user_id, $1)", org)
        return [each for each in statements if each.startswith("DELETE")]

    assert len(await statements_to_erase(5)) == len(await statements_to_erase(1)) > 0


@pytest.mark.parametrize("limit", ["_OWNERS_AT_ONCE", "_CHATS_AT_ONCE", "_MESSAGES_AT_ONCE"])
async def test_erasing_in_batches_leaves_nothing_of_any_member(stack, operator, org, monkeypatch, limit):
    monkeypatch.setattr(erase, limit, 2)
    for number in range(3):
        member = stack.user(f"member{number}", org=org)
        file = await member.call(
            "POST", "/v1/attachments", params={"name": "a.txt"}, content=f"file {number}"
        )
        await member.ask("hello", attachments=[file["id"]])
        await put(member, "diary.md", "a walrus")
        await settled(member)
    await operator.delete(f"/v1/orgs/{org}")
    assert {table for table, row in await all_rows(stack) if org in row} == {"audit_log"}
