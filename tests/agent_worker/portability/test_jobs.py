"""A job outlives its worker and Redis, is bounded, and leaves nothing behind."""

import asyncio
import os
from contextlib import asynccontextmanager
from zipfile import ZipFile

import psutil
import pytest

from agent_worker.portability.runner import JobRunner
from anabranch.local.process import is_alive
from anabranch.testing.steps import Call
from tests.agent_worker.portability.helpers import (
    chats_by_title,
    ended,
    exported,
    gpt_chat,
    start_import,
)
from tests.anabranch.running import Shell
from tests.gateway.notes.helpers import put
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.tree_rules import broken_tree_rules
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

CHATS = [gpt_chat(f"chat {number}") for number in range(500)]


@asynccontextmanager
async def held_at(stack, title):
    """Holds an import up as it stores this chat, and gives a wait until it has got there."""
    async with stack.sql.acquire() as conn:
        await conn.execute(f"""
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
            CREATE TRIGGER hold BEFORE INSERT ON chats FOR EACH ROW WHEN (NEW.title = '{title}')
                EXECUTE FUNCTION hold();
            SELECT pg_advisory_lock(1);
        """)
        waiting = (
            "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        )
        yield lambda: eventually(lambda: conn.fetchval(waiting), 60)
        await conn.execute("SELECT pg_advisory_unlock(1)")


async def test_an_import_goes_on_after_its_worker_is_killed_and_redis_is_emptied(new_stack, model, tmp_path):
    stack = await new_stack(workers=0, lease_seconds=1)
    user, stores = stack.user(), stack.settings.model_dump(include={"database_url", "redis_url"})
    job = await start_import(user, CHATS)
    await stack.redis.flushdb()
    async with (
        held_at(stack, "chat 300") as got_there,
        Cluster(tmp_path, **stores, **stack_settings(model), lease_seconds=1) as cluster,
    ):
        [worker] = await cluster.start("worker")
        await got_there()
        halfway = await user.get(f"/v1/jobs/{job['id']}")
        assert (halfway["status"], halfway["counts"]["chats"]) == ("running", 200)
        [child] = psutil.Process(worker.pid).children()
        await worker.kill()
        await eventually(lambda: not is_alive(child))
    await stack.add_worker()
    job = await ended(user, job)
    assert (job["status"], job["counts"]["chats"], job["skipped"]) == ("done", 500, [])
    assert tuple(await stack.sql.fetchrow("SELECT count(*), count(DISTINCT title) FROM chats")) == (500, 500)
    assert await broken_tree_rules(stack.sql) == []


async def test_erasing_a_user_stops_their_import_and_leaves_nothing(new_stack):
    stack = await new_stack()
    user = stack.user()
    async with held_at(stack, "chat 3") as got_there:
        await start_import(user, CHATS)
        await got_there()
        erasure = asyncio.create_task(stack.user(admin=True).delete(f"/v1/users/{user.id}"))
        await eventually(lambda: stack.sql.fetchval("SELECT 1 FROM pg_locks WHERE locktype = 'tuple'"))
    await erasure
    await stack.workers[0].stop()
    for table in ("chats", "jobs", "job_pieces"):
        assert await stack.sql.fetchval(f"SELECT count(*) FROM {table}") == 0


async def test_a_user_has_a_bounded_number_of_jobs_which_expire(new_stack):
    stack = await new_stack(workers=0, user_live_jobs=2, user_jobs=3)
    user, other = stack.user(), stack.user()
    first, second = await user.call("POST", "/v1/exports"), await start_import(user, CHATS)
    assert await user.refusal("POST", "/v1/exports") == (429, "job_limit")
    assert await user.refusal("GET", f"/v1/jobs/{first['id']}/file") == (409, "job_not_done")
    await other.call("POST", "/v1/exports")
    acts = await stack.sql.fetch("SELECT action, target FROM audit_log WHERE actor = $1 ORDER BY id", user.id)
    assert [tuple(act) for act in acts] == [("export.create", first["id"]), ("import.create", second["id"])]

    # Jobs that have broken off too often are failed without another try.
    lost = "UPDATE jobs SET status = 'running', lease_until = now(), lost_attempts = 4 WHERE user_id = $1"
    await stack.sql.execute(lost + " AND ended_at IS NULL", user.id)
    await stack.sql.execute("DELETE FROM jobs WHERE user_id = $1", other.id)
    runner = JobRunner(stack.gateways[0].app.state.gateway.backends, run_replay=None)
    for job in (first, second):
        await runner.run_next()
        assert (await ended(user, job))["error"]["code"] == "job_lost"
    third = await start_import(user, CHATS)
    assert await user.refusal("POST", "/v1/exports") == (429, "job_limit")
    await user.delete(f"/v1/jobs/{third['id']}")
    await stack.sql.execute("UPDATE jobs SET expires_at = now() WHERE id = $1", first["id"])
    assert [job["id"] for job in (await user.get("/v1/jobs"))["items"]] == [second["id"]]
    await runner.remove_expired()
    assert await stack.sql.fetchval("SELECT count(*) FROM jobs") == 1
    assert await stack.sql.fetchval("SELECT count(*) FROM job_pieces") == 0


async def test_a_purge_leaves_no_copy_in_an_export(stack, model):
    users = with_chat, with_note, reader = [stack.user() for _ in range(3)]
    chat_id = (await with_chat.ask("secret")).chat_id
    await put(with_note, "secret.md", "secret")
    await put(admin := stack.user(admin=True), "common/secret.md", "secret")
    model.script(Call("read_note", {"path": "common/secret.md"}), "done")
    await reader.ask("read it")
    await asyncio.gather(*map(exported, users))

    await with_chat.delete(f"/v1/chats/{chat_id}", purge=True)
    await with_note.delete("/v1/notes/secret.md", purge=True)
    assert len((await reader.get("/v1/jobs"))["items"]) == 1
    await admin.delete("/v1/notes/common/secret.md", purge=True)
    assert [(await user.get("/v1/jobs"))["items"] for user in users] == [[], [], []]


async def test_the_commands_move_a_file_of_several_pieces(stack, tmp_path):
    ada, bob, noise = stack.user(), stack.user(), os.urandom(2_500_000)
    await put(ada, "scan.pdf", noise)
    await ada.ask("hello")
    saved = await Shell(tmp_path, ANABRANCH_URL=ada.url, ANABRANCH_API_KEY=ada.token).call(
        "export", "mine.zip"
    )
    assert "Exported 1 chat with 2 messages, 1 note and 0 attachments to mine.zip.\n" in saved.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["mine.zip"]
    assert ZipFile(tmp_path / "mine.zip").read("notes/scan.pdf") == noise

    await put(bob, "scan.pdf", b"another")
    shell = Shell(tmp_path, ANABRANCH_URL=bob.url, ANABRANCH_API_KEY=bob.token)
    loaded = await shell.call("import", "mine.zip")
    assert loaded.returncode == 0
    assert "Imported 1 chat with 2 messages, 0 notes and 0 attachments.\n" in loaded.stdout
    assert "Another note has its path" in loaded.stderr and "  scan.pdf" in loaded.stderr
    assert [*await chats_by_title(bob)] == ["hello"]
