"""Adds this release's database and an export to those that every later release must read.

Run it in a checkout of the release: `python -m tests.stored.record VERSION`.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from anabranch.local import postgres
from anabranch.local.conda import conda_prefix
from anabranch.local.redis import Redis
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call, Refuse, Think
from gateway.auth.keys import create_key
from shared.db.migrate import migrate
from shared.settings import Settings
from tests.gateway.notes.embeddings import Embeddings
from tests.gateway.notes.helpers import add_indexer, put, settled
from tests.stored import organisation
from tests.support.client import Client
from tests.support.stack import Stack, sent, stack_settings


async def fill(stack, user, model):
    """Gives the id of a chat that has branches and a summary."""
    await put(user, "茶/tea.md", "Steep at 90 °C.")
    await put(user, "茶/tea.md", "---\ntags: [drinks]\n---\nSteep green tea at 80 °C.", tag="kitchen")
    await put(user, "page.html", "<h1>Rivers</h1><p>An anabranch rejoins its river.</p>")
    await put(user, "gone.txt", "Deleted, and still restorable.")
    await user.delete("/v1/notes/gone.txt")
    await settled(user)

    chat_id = (await user.post("/v1/chats", title="Tea", system="Be brief."))["id"]
    calls = [
        Call("search_notes", {"query": "tea"}),
        Call("write_note", {"path": "mine.md", "content": "80 °C"}),
    ]
    model.script([Think("Look it up."), "Searching. ", *calls], "80 °C [source: 茶/tea.md]")
    first = await user.ask("How hot?", chat_id=chat_id, params={"temperature": 0.5}, metadata={"page": 1})
    await user.regenerate(first.answer_id)
    await user.edit(first.question_id, "多少度？")
    await user.post(f"/v1/messages/{first.answer_id}/activate")
    model.script(Refuse(400, "Refused."))
    await user.ask("This one fails.", chat_id=chat_id)
    for keep in (False, True):
        model.script(["Cut sho", asyncio.Event()])
        async with user.start(f"Aborted, keep={keep}.", chat_id=chat_id) as turn:
            await turn.until_answer("Cut sho")
            await user.abort(turn.turn_id, keep=keep)
    model.respond = lambda body: "A short reply."
    while not await stack.sql.fetchval("SELECT count(*) FROM summaries"):
        await user.ask("And then? " * 20, chat_id=chat_id)
    await user.delete(f"/v1/messages/{(await user.ask('Deleted.', chat_id=chat_id)).question_id}")
    await user.delete(f"/v1/chats/{(await user.ask('In the bin.')).chat_id}")
    async with user.open("POST", "/api/chat", json={"message": "By key.", "sessionId": "standup"}) as turn:
        await turn.finish()
    await settled(user)
    return chat_id


async def leave_a_turn_running(user, model):
    """Gives the id of a turn that has written a note, and whose model then falls silent for good."""
    model.script(
        Call("write_note", {"path": "once.md", "content": "Written once."}), ["Half an", asyncio.Event()]
    )
    async with user.start("Write it down.") as turn:
        await turn.until_answer("Half an")
    return turn.turn_id


async def read_everything(user, *more):
    paths = ["/v1/chats", "/v1/chats?deleted=true", "/v1/usage", "/v1/usage?group_by=chat", *more]
    paths += ["/v1/notes", "/v1/notes?deleted=true"]
    for chat in (await user.get("/v1/chats"))["items"]:
        paths += [f"/v1/chats/{chat['id']}/messages", f"/v1/chats/{chat['id']}/tree?deleted=true"]
        paths += [
            f"/v1/turns/{each['turn_id']}" for each in await user.messages(chat["id"]) if each["turn_id"]
        ]
    for note in (await user.get("/v1/notes"))["items"]:
        paths += [f"/v1/notes/{note['path']}", f"/v1/note-revisions?path={note['path']}"]
    return await read(user, *paths)


async def read(user, *paths):
    return {path: lasting(await user.call("GET", path)) for path in paths}


def lasting(value):
    """Leaves out the fields that depend on the gateway's address or on today's date."""
    if isinstance(value, dict):
        passing = ("events_url", "url", "in_force")
        return {name: lasting(each) for name, each in value.items() if name not in passing}
    return list(map(lasting, value)) if isinstance(value, list) else value


async def add_user(stack, name, **options):
    gateway = stack.gateways[0]
    async with gateway.app.state.gateway.db.transaction() as conn:
        return Client(stack.http, gateway.url, name, await create_key(conn, name, **options))


async def record_organisation(stack, model, folder):
    operator = await add_user(stack, "root", admin=True)
    boss = await add_user(stack, "boss", admin=True, org="acme")
    ada, bob = await add_user(stack, "ada", org="acme"), await add_user(stack, "bob", org="acme")
    await organisation.set_up(operator, boss)
    export, tokens = await organisation.fill_account(ada, model)
    (folder / "export.zip").write_bytes(export)
    going_on = await organisation.chat_in_each_protocol(bob, model)
    # From here on jobs stay queued.
    await stack.workers[0].stop()
    await stack.add_worker(worker_jobs=0)
    waiting = await organisation.leave_work_waiting(bob, model)
    reports = ["/v1/feedback", "/v1/audit", "/v1/usage?all=true&group_by=user,agent,model"]
    shared = [f"/v1/shared/{token}" for token in tokens]
    reads = {
        operator: await read(operator, "/v1/usage?all=true&org=acme", "/v1/orgs/acme/limits"),
        boss: await read(boss, *reports, "/v1/users/ada/limits"),
        ada: await read_everything(ada, "/v1/shares", "/v1/jobs", "/v1/note-revisions?path=old.txt"),
        bob: await read(bob, "/v1/chats", "/v1/jobs", f"/v1/turns/{waiting['turn_id']}", *shared),
    }
    members = {user.id: {"key": user.token, "reads": each} for user, each in reads.items()}
    return {"settings": organisation.SETTINGS, "members": members, "going_on": going_on, "waiting": waiting}


def dump(database_url):
    command = [
        conda_prefix(postgres.PACKAGE) / "bin/pg_dump",
        "--no-owner",
        "--rows-per-insert=1000",
        database_url,
    ]
    # Less its headings, and the lines that only psql understands.
    text = subprocess.check_output(command, encoding="utf-8")
    return re.sub(r"(?m)\n*^(--\n-- .*\n--|\\(un)?restrict .*)\n+", "\n", text).lstrip()


async def record(folder, database_url, redis_url, data_dir):
    await migrate(database_url)
    async with ScriptedModel() as model, Embeddings() as embeddings:
        stores = {"database_url": database_url, "redis_url": redis_url, "data_dir": data_dir}
        settings = Settings(
            **stores,
            **stack_settings(model),
            **embeddings.settings,
            internal_token="token",
            **organisation.SETTINGS,
            memory_tokens=400,
            job_keep_seconds=10**9,
            wait_seconds=10**9,
        )
        async with Stack(settings) as stack:
            await stack.add_gateway()
            await stack.add_worker(memory_tokens=20_000)
            indexer = await add_indexer(stack)
            expected = {"organisation": await record_organisation(stack, model, folder)}
            user, busy_user = await add_user(stack, "user"), await add_user(stack, "busy")
            chat_id = await fill(stack, user, model)
            await indexer.stop()
            reads = await read_everything(user, "/v1/chats?key=standup", "/v1/note-revisions?path=gone.txt")
            expected |= {"key": user.token, "reads": reads, "chat_id": chat_id}
            running = await leave_a_turn_running(busy_user, model)
            expected["running"] = {"key": busy_user.token, "turn_id": running}
            (folder / "database.sql").write_text(dump(database_url), encoding="utf-8")
            await user.ask("Next?", chat_id=chat_id)
            expected["remembered"] = sent(model.requests[-1])
    write_expected(folder, expected)


def write_expected(folder, expected):
    lines = (
        f"{json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in expected.items()
    )
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def run_recorder(record, subfolder=""):
    """Runs `record` on a new Postgres and Redis, with a new folder for the version on the command line."""
    folder = Path(__file__).parent / sys.argv[1] / subfolder
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        servers = postgres.Postgres(Path(scratch, "postgres")), Redis(Path(scratch, "redis"))
        try:
            for server in servers:
                server.start()
            asyncio.run(record(folder, *(server.url for server in servers), Path(scratch, "data")))
        finally:
            for server in servers:
                server.stop()


if __name__ == "__main__":
    run_recorder(record)
