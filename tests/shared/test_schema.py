import asyncio

import asyncpg
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from shared.backends import open_backends
from shared.db import (  # noqa: F401
    agent_tables,
    attachment_tables,
    event_tables,
    limit_tables,
    model_tables,
    note_tables,
    owner_tables,
    tables,
)
from shared.db.columns import metadata
from shared.db.engine import engine_for
from shared.db.migrate import MIGRATIONS, alembic_config, migrate
from shared.db.schema import SCHEMA_VERSION
from shared.errors import StartupError

# What Alembic's own comparison leaves out: the conditions of indexes and checks.
DEFINITIONS = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'alembic_version'
    UNION SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND conname NOT LIKE 'alembic%' AND contype <> 't'
"""


async def run_on(url, statement):
    connection = await asyncpg.connect(url)
    try:
        return {row[0] for row in await connection.fetch(statement)}
    finally:
        await connection.close()


async def with_connection(url, work):
    engine = engine_for(url)
    async with engine.begin() as conn:
        result = await conn.run_sync(work)
    await engine.dispose()
    return result


async def test_the_migrations_add_up_to_the_tables(settings, new_database):
    def differences(conn):
        return compare_metadata(
            MigrationContext.configure(conn, opts={"compare_server_default": True}), metadata
        )

    assert await with_connection(settings.database_url, differences) == []
    await with_connection(declared := await new_database(empty=True), metadata.create_all)
    assert await run_on(settings.database_url, DEFINITIONS) == await run_on(declared, DEFINITIONS)
    assert ScriptDirectory(MIGRATIONS).get_current_head() == SCHEMA_VERSION


async def test_a_service_starts_on_its_own_schema_or_the_next_and_on_no_other(settings, new_database):
    url = await new_database(empty=True)

    async def start():
        async with open_backends(settings.model_copy(update={"database_url": url})):
            pass

    with pytest.raises(StartupError, match="anabranch migrate"):
        await start()
    await asyncio.gather(migrate(url), migrate(url))
    await start()

    last_of_next_release = int(SCHEMA_VERSION) // 100 * 100 + 199
    await run_on(url, f"UPDATE alembic_version SET version_num = '{last_of_next_release:04}'")
    await migrate(url)
    await start()

    await run_on(url, f"UPDATE alembic_version SET version_num = '{last_of_next_release + 1:04}'")
    for attempt in (start, lambda: migrate(url)):
        with pytest.raises(StartupError, match="newer release"):
            await attempt()


async def test_users_and_organisations_are_filled_in_from_what_was_stored(new_database):
    url = await new_database(empty=True)
    await with_connection(url, lambda conn: command.upgrade(alembic_config(conn), "0002"))
    for statement in (
        "INSERT INTO note_owners (owner) VALUES (''), ('ada'), ('acme\x1f'), ('acme\x1fada'), ('\x1fa\x1f')",
        "INSERT INTO api_keys (id, hash, user_id, admin) VALUES ('ana_1', '', 'globex\x1fbo', false)",
        "INSERT INTO allowances (owner) VALUES ('unseen\x1fcy')",
    ):
        await run_on(url, statement)
    await migrate(url)
    assert await run_on(url, "SELECT user_id FROM users") == {
        "ada",
        "acme\x1fada",
        "\x1fa\x1f",
        "globex\x1fbo",
    }
    assert await run_on(url, "SELECT org FROM orgs") == {"acme", "globex"}


async def test_a_url_is_taken_as_hosts_hand_it_out(settings):
    url = settings.database_url.replace("postgresql://", "postgres://")
    await migrate(f"{url}?sslmode=prefer&channel_binding=prefer")
    with pytest.raises(StartupError, match=r"ANABRANCH_DATABASE_URL.*SSL"):
        await migrate(f"{url}?sslmode=require")
