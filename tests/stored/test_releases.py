"""What each release stored opens, whole, in this one."""

import json
from pathlib import Path

import asyncpg
import httpx
import pytest

from anabranch.local.postgres import Postgres
from shared.db.migrate import migrate
from shared.settings import variable_for
from tests.anabranch.running import Shell
from tests.notes.embeddings import Embeddings
from tests.notes.helpers import add_indexer, found
from tests.support.client import Client
from tests.support.stack import Stack, sent, stack_settings
from tests.support.waiting import eventually

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/database.sql"))
assert RELEASES
# A release was recorded long ago, where a real upgrade takes minutes.
NOTHING_EXPIRES = {"bin_days": 36500, "turn_seconds": 10**9, "queue_seconds": 10**9}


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


async def test_a_releases_database_migrates_and_reads_as_it_did(
    release, expected, new_database, new_settings, model, tmp_path
):
    await restore(release, database_url := await new_database(empty=True))
    await migrate(database_url)

    async with Embeddings() as embeddings:
        settings = await new_settings(
            **stack_settings(model), **embeddings.settings, **NOTHING_EXPIRES, data_dir=tmp_path
        )
        async with Stack(settings.model_copy(update={"database_url": database_url})) as stack:
            user = Client(stack.http, (await stack.add_gateway()).url, "user", expected["key"])
            for path, read in expected["reads"].items():
                assert as_far_as(read, await user.call("GET", path)) == read, path

            assert await stack.sql.fetchval("SELECT content FROM summaries") == "A short reply."

            await stack.add_worker()
            await check_the_running_turn_is_taken_over(stack.http, user.url, expected)
            await user.ask("Next?", chat_id=expected["chat_id"])
            # The release's model had a small budget. This one is also given what the summary stood for.
            given, (_summary, _reply, *recent) = sent(model.requests[-1]), expected["remembered"]
            assert given[0] == ("user", "How hot?")
            assert list(map(list, given[-len(recent) :])) == recent

            await add_indexer(stack)

            async def finds_the_page():
                return (await found(user, "anabranch"))[:1] == ["page.html"]

            await eventually(finds_the_page, seconds=60)
            (binned,) = (await user.get("/v1/chats", deleted=True))["items"]
            await user.post(f"/v1/chats/{binned['id']}/restore")
            assert (await user.texts(binned["id"]))[0] == "In the bin."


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
