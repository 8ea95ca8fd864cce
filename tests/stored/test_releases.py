"""What each release stored opens, whole, in this one."""

import json
from pathlib import Path

import asyncpg
import pytest

from shared.db.migrate import migrate
from tests.notes.embeddings import Embeddings
from tests.notes.helpers import add_indexer, found
from tests.support.client import Client
from tests.support.stack import Stack, sent, stack_settings
from tests.support.waiting import eventually

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/database.sql"))
assert RELEASES


def as_far_as(expected, actual):
    """A later release may add fields, and do nothing else."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {name: as_far_as(expected[name], value) for name, value in actual.items() if name in expected}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(as_far_as, expected, actual))
    return actual


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
async def test_a_releases_database_migrates_and_reads_as_it_did(
    release, new_database, new_settings, model, tmp_path
):
    expected = json.loads((release / "expected.json").read_text(encoding="utf-8"))
    database_url = await new_database(empty=True)
    connection = await asyncpg.connect(database_url)
    await connection.execute((release / "database.sql").read_text(encoding="utf-8"))
    await connection.close()
    await migrate(database_url)

    async with Embeddings() as embeddings:
        settings = await new_settings(
            **stack_settings(model), **embeddings.settings, data_dir=tmp_path, bin_days=36500
        )
        async with Stack(settings.model_copy(update={"database_url": database_url})) as stack:
            user = Client(stack.http, (await stack.add_gateway()).url, "user", expected["key"])
            for path, read in expected["reads"].items():
                assert as_far_as(read, await user.call("GET", path)) == read, path

            await stack.add_worker()
            await user.ask("Next?", chat_id=expected["chat_id"])
            assert list(map(list, sent(model.requests[0]))) == expected["remembered"]

            await add_indexer(stack)

            async def finds_the_page():
                return (await found(user, "anabranch"))[:1] == ["page.html"]

            await eventually(finds_the_page, seconds=60)
