"""What each release stored opens, whole, in this one."""

import json
from contextlib import AsyncExitStack
from pathlib import Path

import asyncpg
import httpx
import pytest

from anabranch.local.postgres import Postgres
from shared.db.migrate import migrate
from shared.settings import variable_for
from tests.agent_worker.agents.helpers import decide
from tests.agent_worker.portability.helpers import chats_by_title, ended, imported
from tests.anabranch.running import Shell
from tests.gateway.notes.embeddings import Embeddings
from tests.gateway.notes.helpers import add_indexer, found, revisions
from tests.support.attachments import images_in, text_in
from tests.support.client import Client
from tests.support.stack import Stack, sent, stack_settings
from tests.support.tree_rules import broken_tree_rules
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/database.sql"))
assert RELEASES
# Organisations and exports came with 0.2.0.
since_organisations = pytest.mark.parametrize(
    "release", [each for each in RELEASES if each.name != "0.1.0"], ids=lambda folder: folder.name
)
# A release was recorded long ago, where a real upgrade takes minutes.
NOTHING_EXPIRES = {"bin_days": 36500, "turn_seconds": 10**9, "queue_seconds": 10**9, "wait_seconds": 10**9}
_NEW_IDS = ("id", "parent_id", "session_id")


def as_far_as(expected, actual):
    """A later release may add fields, and do nothing else."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {name: as_far_as(expected[name], value) for name, value in actual.items() if name in expected}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(as_far_as, expected, actual))
    return actual


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text(encoding="utf-8"))


async def restore(release, database_url):
    connection = await asyncpg.connect(database_url)
    await connection.execute((release / "database.sql").read_text(encoding="utf-8"))
    await connection.close()


async def check_the_running_turn_is_taken_over(http, url, expected):
    user = Client(http, url, "busy", expected["running"]["key"])
    turn = await user.replay(expected["running"]["turn_id"])
    assert (turn.last["type"], turn.answer) == ("turn_done", "echo: Write it down.")
    roles = [message["role"] for message in await user.messages(turn.chat_id)]
    assert roles == ["user", "assistant", "tool", "assistant"]
    assert len((await user.get("/v1/note-revisions", path="once.md"))["items"]) == 1


@pytest.fixture
async def upgraded(release, expected, new_database, new_settings, model, tmp_path):
    """A gateway on the release's database, once that is migrated."""
    await restore(release, database_url := await new_database(empty=True))
    await migrate(database_url)
    async with AsyncExitStack() as running:
        embeddings = await running.enter_async_context(Embeddings())
        own = expected.get("organisation", {}).get("settings", {})
        settings = stack_settings(model) | embeddings.settings | NOTHING_EXPIRES | own
        stack = Stack(await new_settings(database_url=database_url, data_dir=tmp_path, **settings))
        await running.enter_async_context(stack)
        await stack.add_gateway()
        yield stack


def member(stack, expected, name):
    key = expected["organisation"]["members"][name]["key"]
    return Client(stack.http, stack.gateways[0].url, name, key)


async def check_reads(user, reads):
    for path, read in reads.items():
        assert as_far_as(read, await user.call("GET", path)) == read, path


async def test_a_releases_database_migrates_and_reads_as_it_did(upgraded, expected, model):
    stack = upgraded
    user = Client(stack.http, stack.gateways[0].url, "user", expected["key"])
    await check_reads(user, expected["reads"])
    assert await stack.sql.fetchval("SELECT content FROM summaries") == "A short reply."

    await stack.add_worker()
    await check_the_running_turn_is_taken_over(stack.http, user.url, expected)
    await user.ask("Next?", chat_id=expected["chat_id"])
    # The release's model had a small budget. This one is also given what the summary stood for.
    given, (_summary, _reply, *recent) = sent(model.requests[-1]), expected["remembered"]
    assert given[0] == ("user", "How hot?")
    assert list(map(list, given[-len(recent) :])) == recent

    assert await stack.sql.fetchval("SELECT outdated FROM notes WHERE path = 'page.html'")
    await add_indexer(stack)

    async def finds_the_page():
        return (await found(user, "anabranch"))[:1] == ["page.html"]

    await eventually(finds_the_page, seconds=60)
    (binned,) = (await user.get("/v1/chats", deleted=True))["items"]
    await user.post(f"/v1/chats/{binned['id']}/restore")
    assert (await user.texts(binned["id"]))[0] == "In the bin."


@since_organisations
async def test_a_releases_organisation_reads_as_it_did_and_its_waiting_work_goes_on(
    upgraded, release, expected, model
):
    stack, organisation = upgraded, expected["organisation"]
    for name, recorded in organisation["members"].items():
        await check_reads(member(stack, expected, name), recorded["reads"])
    ada, bob = member(stack, expected, "ada"), member(stack, expected, "bob")
    [export] = (job for job in (await ada.get("/v1/jobs"))["items"] if job["kind"] == "export")
    file = await ada.request("GET", f"/v1/jobs/{export['id']}/file")
    assert file.content == (release / "export.zip").read_bytes()

    await stack.add_worker()
    await check_the_running_turn_is_taken_over(stack.http, ada.url, expected)
    waiting = organisation["waiting"]
    await decide(bob, waiting["turn_id"], {"id": waiting["call_id"], "approve": True})
    assert (await bob.replay(waiting["turn_id"])).last["type"] == "turn_done"
    assert (await bob.get("/v1/notes/refund.md"))["text"] == "Approved."
    assert (await bob.replay(waiting["held_id"])).answer == "echo: Queued."
    assert (await ended(bob, {"id": waiting["job_id"]}))["counts"]["chats"] == 1

    await check_the_chat_with_files_goes_on(ada, model)
    assert await broken_tree_rules(stack.sql) == []


async def check_the_chat_with_files_goes_on(user, model):
    model.script("Yes.")
    turn = await user.ask("Sure?", chat_id=(await chats_by_title(user))["A refund?"]["id"])
    assert (turn.events[0]["agent"], turn.answer) == ("billing", "Yes.")
    request = model.requests[-1]
    assert len(images_in(request)) == 1
    assert "Seat 12." in text_in(request) and "On the orders page" in text_in(request)


@since_organisations
async def test_the_clients_of_each_protocol_go_on_with_their_chats(upgraded, expected):
    await upgraded.add_worker(worker_jobs=0)
    bob = member(upgraded, expected, "bob")
    chats = await chats_by_title(bob)
    for request in expected["organisation"]["going_on"]:
        chat_id = chats[request["first"]]["id"]
        before = await bob.texts(chat_id)
        response = await bob.request("POST", request["path"], json=request["body"])
        assert response.is_success, response.text
        after = await bob.texts(chat_id)
        assert after[: len(before)] == before and len(after) == len(before) + 2, request["first"]
        assert after[-1].startswith("echo: ")
    assert (await chats_by_title(bob)).keys() == chats.keys()


def without_ids(messages):
    """Numbers the ids in the order in which they appear, since an import gives new ones."""
    numbers, plain = {}, []
    for message in messages:
        ids = {name: numbers.setdefault(message[name], len(numbers)) for name in _NEW_IDS}
        files = [each | {"id": None} for each in message["attachments"]]
        # Turns are not exported, so neither is what they changed.
        plain.append(message | ids | {"attachments": files, "turn_id": None, "changed_notes": None})
    return plain


@since_organisations
async def test_a_releases_export_imports_whole(release, expected, new_stack, model):
    organisation = expected["organisation"]
    stack = await new_stack(**organisation["settings"], **NOTHING_EXPIRES, jwt_org_claim="org_id")
    user, reads = stack.user(org="acme"), organisation["members"]["ada"]["reads"]
    job = await imported(user, (release / "export.zip").read_bytes())
    [export] = (each for each in reads["/v1/jobs"]["items"] if each["kind"] == "export")
    assert (job["status"], job["skipped"], job["counts"]) == ("done", [], export["counts"])

    for listing in ("/v1/chats", "/v1/chats?deleted=true"):
        chats = (await user.call("GET", listing))["items"]
        for was, chat in zip(reads[listing]["items"], chats, strict=True):
            for name in ("title", "created_at", "updated_at", "deleted_at"):
                assert chat[name] == was[name]
            for view in () if chat["deleted_at"] else ("messages", "tree?deleted=true"):
                recorded = without_ids(reads[f"/v1/chats/{was['id']}/{view}"]["items"])
                now = without_ids((await user.call("GET", f"/v1/chats/{chat['id']}/{view}"))["items"])
                assert as_far_as(recorded, now) == recorded
    for path in ("trips/plan.md", "old.txt"):
        recorded = reads[f"/v1/note-revisions?path={path}"]["items"]
        now = await revisions(user, path)
        assert [each | {"id": None} for each in as_far_as(recorded, now)] == [
            each | {"id": None} for each in recorded
        ]
    assert (await user.get("/v1/notes/trips/plan.md"))["text"] == reads["/v1/notes/trips/plan.md"]["text"]
    await check_the_chat_with_files_goes_on(user, model)


async def test_dev_upgrades_the_data_folder_of_a_release_by_itself(release, expected, model, tmp_path):
    async with Embeddings() as embeddings, httpx.AsyncClient(timeout=30) as http:
        settings = stack_settings(model) | embeddings.settings | NOTHING_EXPIRES
        shell = Shell(tmp_path, **{variable_for(name): str(value) for name, value in settings.items()})
        postgres = Postgres(shell.data / "dev/postgres", fsync=False)
        try:
            postgres.start()
            await restore(release, postgres.url)
        finally:
            postgres.stop()
        (shell.data / "dev/key").write_text(expected["key"])
        (shell.data / "dev/has-run").touch()

        async with shell.dev() as dev:
            assert dev.key == expected["key"]
            await check_the_running_turn_is_taken_over(http, dev.url, expected)
            asked = await shell.call("ask", "--chat", expected["chat_id"], "Next?")
            assert asked.stdout == "echo: Next?\n"
