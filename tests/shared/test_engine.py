import asyncio

import asyncpg
import pytest
from sqlalchemy import exc, text

from shared.db.engine import Database, after_commit
from shared.errors import NotFound, Unavailable
from tests.support.waiting import eventually

ADD = text("INSERT INTO secrets VALUES (:name, '')")
NAMES = text("SELECT name FROM secrets ORDER BY name")
SESSION = text("SELECT pg_backend_pid()")


async def test_a_session_that_the_server_ends_is_an_outage_and_the_next_one_works(backends):
    with pytest.raises(Unavailable):
        async with backends.db.transaction() as conn:
            await conn.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
    await backends.check_postgres()


async def test_so_is_the_drivers_confusion_at_a_farewell_between_two_statements(backends):
    with pytest.raises(Unavailable):
        async with backends.db.transaction():
            raise asyncpg.InternalClientError("cannot switch")


async def test_work_past_its_deadline_is_an_outage_and_a_wrong_query_is_not(backends):
    with pytest.raises(Unavailable):
        async with backends.db.connection(seconds=0.2) as conn:
            await conn.execute(text("SELECT pg_sleep(30)"))
    with pytest.raises(exc.ProgrammingError):
        async with backends.db.connection() as conn:
            await conn.execute(text("SELECT * FROM nowhere"))


@pytest.fixture
async def db(backends):
    """With one connection, so that whatever a block leaves behind is met by the next."""
    db = Database(backends.settings, pool_size=1)
    yield db
    await db.close()


async def test_a_refusal_undoes_the_block_and_keeps_the_connection(db):
    announced = []
    with pytest.raises(NotFound):
        async with db.transaction() as conn:
            session = await conn.scalar(SESSION)
            await conn.execute(ADD, {"name": "undone"})
            after_commit(conn, lambda: announced.append("undone"))
            raise NotFound("thing")
    async with db.connection() as conn:
        assert (await conn.scalar(SESSION), announced) == (session, [])
        assert "undone" not in list(await conn.scalars(NAMES))


async def test_a_savepoint_undoes_its_own_block_only(db):
    async with db.transaction() as conn:
        await conn.execute(ADD, {"name": "outer"})
        with pytest.raises(exc.IntegrityError):
            async with conn.begin_nested():
                await conn.execute(ADD, {"name": "inner"})
                await conn.execute(ADD, {"name": "outer"})
    async with db.connection() as conn:
        assert {"inner", "outer"} & set(await conn.scalars(NAMES)) == {"outer"}


async def test_a_cancelled_block_is_undone_and_its_query_ends(db, backends):
    async def work():
        async with db.transaction() as conn:
            await conn.execute(ADD, {"name": "cancelled"})
            await conn.execute(text("SELECT pg_sleep(31)"))

    async def sleeping():
        async with backends.db.connection() as conn:
            return await conn.scalar(
                text("SELECT true FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(31)'")
            )

    async def awake():
        return not await sleeping()

    task = asyncio.create_task(work())
    await eventually(sleeping)
    task.cancel()
    await eventually(awake)
    async with db.connection() as conn:
        assert "cancelled" not in list(await conn.scalars(NAMES))


async def test_a_connection_that_is_lost_before_a_rollback_is_replaced(db):
    with pytest.raises(Unavailable):
        async with db.transaction() as conn:
            (await conn.get_raw_connection()).driver_connection.terminate()
            raise NotFound("thing")
    async with db.connection() as conn:
        assert await conn.scalar(SESSION)


async def test_a_connection_that_comes_free_goes_to_whoever_waits(db):
    async def session():
        async with db.connection(seconds=3) as conn:
            return await conn.scalar(SESSION)

    assert len(set(await asyncio.gather(*(session() for _ in range(5))))) == 1


async def test_an_idle_connection_that_the_server_has_ended_is_replaced(db, backends):
    async with db.connection() as conn:
        ended = await conn.scalar(SESSION)
        driver = (await conn.get_raw_connection()).driver_connection
    async with backends.db.connection() as other:
        await other.execute(text("SELECT pg_terminate_backend(:pid)"), {"pid": ended})
    await eventually(driver.is_closed)
    async with db.connection() as conn:
        assert await conn.scalar(SESSION) != ended
