"""All services behind PgBouncer in transaction mode, with nothing set for it on either side."""

import asyncio

import pytest

from anabranch.testing.steps import Call
from shared.db.migrate import migrate
from shared.db.url import connect
from shared.settings import Settings
from tests.deploy.programs import from_debian
from tests.gateway.notes.fixtures import embeddings, embeddings_server  # noqa: F401
from tests.gateway.notes.helpers import add_indexer, indexed
from tests.support.pgbouncer import PgBouncer
from tests.support.stack import Stack, stack_settings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pooler(servers, tmp_path_factory):
    from_debian("pgbouncer", "pgbouncer")
    pooler = PgBouncer(tmp_path_factory.mktemp("pooler"), servers.postgres_url)
    try:
        pooler.start()
        yield pooler
    finally:
        pooler.stop()


async def test_statements_are_prepared_only_on_a_direct_connection(settings, pooler):
    for url, expected in [(settings.database_url, 1), (pooler.url_for(settings.database_url), 0)]:
        connection = await connect(url)
        try:
            assert await connection.fetchval("SELECT count(*) FROM pg_prepared_statements") == expected
        finally:
            await connection.close()


async def test_migrations_notes_and_turns(settings, new_database, pooler, model, embeddings, tmp_path):  # noqa: F811
    url = pooler.url_for(await new_database(empty=True))
    await asyncio.gather(migrate(url), migrate(url))
    given = settings.model_dump(include={"redis_url", "internal_token", "drain_seconds"})
    given |= stack_settings(model) | embeddings.settings
    model.respond = lambda body: (
        [Call("search_notes", {"query": "walrus"})] if body["messages"][-1]["role"] == "user" else ["Found."]
    )
    async with Stack(Settings(**given, database_url=url, data_dir=tmp_path)) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        await add_indexer(stack)

        async def visit(user):
            await indexed(user, {"a.md": "a walrus"})
            first = await user.ask("one")
            second = await user.ask("two", chat_id=first.chat_id)
            assert (first.answer, second.answer) == ("Found.", "Found.")
            assert "a.md" in second.of("tool_call_result")[0]["content"]
            await user.delete(f"/v1/chats/{first.chat_id}", purge=True)

        # At once, so that each client connection meets several of the pooler's sessions.
        await asyncio.gather(*(visit(stack.user()) for _ in range(8)))
        assert await stack.sql.execute("SELECT FROM index_leader WHERE lease_until > now()") == "SELECT 1"
