"""An export finishes while its user goes on working, and still keeps no copy of what is erased."""

import asyncio
import io
from contextlib import asynccontextmanager
from zipfile import ZipFile

import pytest

from agent_worker.portability import child, exporting
from agent_worker.portability.job import JobLost
from agent_worker.portability.runner import JobRunner
from anabranch.testing.steps import Call
from tests.agent_worker.portability.helpers import ended, exported
from tests.gateway.notes.helpers import put
from tests.support.attachments import attach, data_url


@pytest.fixture
def paused_export(monkeypatch):
    """Starts an export that stops before its first chat until the block ends. It runs in this process."""
    has_paused, go_on, write_chat = asyncio.Event(), asyncio.Event(), exporting._Export._write_chat

    async def write_chat_later(self, row):
        has_paused.set()
        await go_on.wait()
        await write_chat(self, row)

    async def work_here(self, claim):
        try:
            await child._work(self._settings, claim)
        except JobLost:
            restarts.append(claim)

    restarts = []
    monkeypatch.setattr(exporting._Export, "_write_chat", write_chat_later)
    monkeypatch.setattr(JobRunner, "_work", work_here)

    @asynccontextmanager
    async def paused_export(user):
        job = await user.call("POST", "/v1/exports")
        await asyncio.wait_for(has_paused.wait(), 30)
        yield job
        go_on.set()
        job |= await ended(user, job) | {"restarts": len(restarts)}

    return paused_export


async def file_of(user, job):
    response = await user.request("GET", f"/v1/jobs/{job['id']}/file")
    assert response.status_code == 200, response.text
    return response.content


def texts_in(file, folder=""):
    archive = ZipFile(io.BytesIO(file))
    return "".join(archive.read(name).decode() for name in archive.namelist() if name.startswith(folder))


async def respond_ephemerally(user):
    await user.post("/v1/responses", model="default", input="zanzibar", store=False)


async def purge_a_new_chat(user):
    turn = await user.ask("zanzibar", attachments=[await attach(user, "a.txt", b"zanzibar")])
    await user.delete(f"/v1/chats/{turn.chat_id}", purge=True)


async def test_what_is_made_and_erased_beside_an_export_does_not_restart_it(user, model, paused_export):
    old = await user.ask("Kept")

    async def purge_a_new_note():
        await put(user, "new.md", "zanzibar")
        model.script(Call("read_note", {"path": "new.md"}), "Read.")
        await user.ask("Read it", chat_id=old.chat_id)
        await user.delete("/v1/notes/new.md", purge=True)

    async def work():
        await respond_ephemerally(user)
        await purge_a_new_chat(user)
        await purge_a_new_note()

    async with paused_export(user) as job:
        await work()
        await user.regenerate(old.answer_id)
    assert (job["status"], job["restarts"]) == ("done", 0)

    await work()
    file = await file_of(user, job)
    assert "zanzibar" not in texts_in(file)
    assert "echo: Kept" in texts_in(file, "markdown/")


async def test_an_export_has_nothing_of_a_response_that_is_not_to_be_stored(user, model):
    await user.ask("Kept", attachments=[await attach(user, "kept.txt", b"A kept file")])
    model.script(Call("pick"))
    file = {"type": "input_file", "filename": "a.txt", "file_data": data_url(b"zanzibar", "text/plain")}
    question = {"role": "user", "content": [{"type": "input_text", "text": "zanzibar"}, file]}
    tools = [{"type": "function", "name": "pick", "parameters": {"type": "object"}}]
    # It waits for the tool's result, and is stored until then.
    await user.post("/v1/responses", model="default", input=[question], tools=tools, store=False)

    texts = texts_in(await exported(user))

    assert "A kept file" in texts and "zanzibar" not in texts


@pytest.mark.parametrize("purged", ["chat", "note", "common note"])
async def test_purging_what_an_export_holds_starts_it_again(stack, user, model, paused_export, purged):
    await user.ask("Kept")
    if purged == "chat":
        owner, path = user, f"/v1/chats/{(await user.ask('zanzibar')).chat_id}"
    elif purged == "note":
        owner, path = user, "/v1/notes/secret.md"
        await put(user, "secret.md", "zanzibar")
    else:
        owner, path = stack.user(admin=True), "/v1/notes/common/secret.md"
        await put(owner, "common/secret.md", "zanzibar")
        model.script(Call("read_note", {"path": "common/secret.md"}), "Read.")
        await user.ask("Read it")

    async with paused_export(user) as job:
        await owner.delete(path, purge=True)

    assert (job["status"], job["restarts"]) == ("done", 1)
    texts = texts_in(await file_of(user, job))
    assert "Kept" in texts and "zanzibar" not in texts
