"""Adds this release's database to those that every later release must read."""

import asyncio
import json
import re
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from anabranch.local import postgres
from anabranch.local.conda import conda_prefix
from anabranch.local.redis import Redis
from shared.db.migrate import migrate
from shared.keys import create_key
from shared.settings import Settings
from tests.notes.embeddings import Embeddings
from tests.notes.helpers import add_indexer, put, settled
from tests.support.client import Client
from tests.support.scripted_model import Call, Refuse, ScriptedModel, Think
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


async def read_everything(user):
    paths = [
        "/v1/chats",
        "/v1/chats?deleted=true",
        "/v1/chats?key=standup",
        "/v1/usage",
        "/v1/usage?group_by=chat",
    ]
    paths += ["/v1/notes", "/v1/notes?deleted=true", "/v1/note-revisions?path=gone.txt"]
    for chat in (await user.get("/v1/chats"))["items"]:
        paths += [f"/v1/chats/{chat['id']}/messages", f"/v1/chats/{chat['id']}/tree?deleted=true"]
        paths += [
            f"/v1/turns/{each['turn_id']}" for each in await user.messages(chat["id"]) if each["turn_id"]
        ]
    for note in (await user.get("/v1/notes"))["items"]:
        paths += [f"/v1/notes/{note['path']}", f"/v1/note-revisions?path={note['path']}"]
    reads = {path: await user.call("GET", path) for path in paths}
    return {
        path: {name: value for name, value in read.items() if name != "events_url"}
        for path, read in reads.items()
    }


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
            memory_tokens=400,
        )
        async with Stack(settings) as stack:
            gateway = await stack.add_gateway()
            await stack.add_worker()
            indexer = await add_indexer(stack)
            async with gateway.app.state.gateway.db.transaction() as conn:
                user = Client(stack.http, gateway.url, "user", await create_key(conn, "user"))
                busy_user = Client(stack.http, gateway.url, "busy", await create_key(conn, "busy"))
            chat_id = await fill(stack, user, model)
            await indexer.stop()
            expected = {"key": user.token, "reads": await read_everything(user), "chat_id": chat_id}
            running = await leave_a_turn_running(busy_user, model)
            expected["running"] = {"key": busy_user.token, "turn_id": running}
            (folder / "database.sql").write_text(dump(database_url), encoding="utf-8")
            await user.ask("Next?", chat_id=chat_id)
            expected["remembered"] = sent(model.requests[-1])
    lines = (
        f"{json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in expected.items()
    )
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main():
    folder = Path(__file__).parent / version("anabranch")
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
    main()
