import asyncpg
import pytest
from sqlalchemy import exc, text

from shared.errors import Unavailable


async def test_a_session_that_the_server_ends_is_an_outage_and_the_next_one_works(backends):
    with pytest.raises(Unavailable):
        async with backends.db.transaction() as conn:
            await conn.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
    await backends.check_postgres()


async def test_so_is_the_drivers_confusion_at_a_farewell_between_two_statements(backends):
    with pytest.raises(Unavailable):
        async with backends.db.transaction():
            raise exc.InternalError(None, None, Exception()) from asyncpg.InternalClientError("cannot switch")


async def test_work_past_its_deadline_is_an_outage_and_a_wrong_query_is_not(backends):
    with pytest.raises(Unavailable):
        async with backends.db.connection(seconds=0.2) as conn:
            await conn.execute(text("SELECT pg_sleep(30)"))
    with pytest.raises(exc.ProgrammingError):
        async with backends.db.connection() as conn:
            await conn.execute(text("SELECT * FROM nowhere"))
