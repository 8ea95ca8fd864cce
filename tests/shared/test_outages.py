"""What counts as an outage, what `/readyz` says of it, and what mends itself afterwards."""

import asyncio
import shutil
from types import SimpleNamespace
from urllib.parse import urlsplit

import asyncpg
import pytest
from redis.asyncio import Redis
from redis.exceptions import DataError, ResponseError
from sqlalchemy import exc, text

from agent_worker.tools.tool import Effect, Write
from anabranch.local.redis import Redis as RedisServer
from anabranch.testing.steps import Call
from shared.background import retry_while_unavailable
from shared.bus.connections import using_redis
from shared.db.engine import Database
from shared.errors import Unavailable
from tests.support.proxy import Link
from tests.support.tools import Probe
from tests.support.waiting import eventually


@pytest.fixture
def own_redis(tmp_path):
    """Starts Redis servers that a test may break without harm to the others."""
    started = []

    def start():
        started.append(RedisServer(tmp_path / f"redis-{len(started)}"))
        started[-1].start()
        return started[-1].url

    yield start
    for server in started:
        server.stop()


async def readiness(stack, check):
    response = await stack.http.get(f"{stack.gateways[0].url}/readyz")
    return response.status_code, response.json()["checks"].get(check)


@pytest.mark.parametrize("bug", [FileNotFoundError("prompt.txt"), TimeoutError()])
async def test_a_turn_that_meets_a_bug_fails_at_once(stack, user, model, bug):
    tries = []

    async def apply(conn):
        tries.append(1)
        raise bug

    stack.offer(Probe("save", Effect.WRITE, outcome=Write(apply, after_commit=None)).tool)
    model.script(Call("save"))
    async with asyncio.timeout(8):
        turn = await user.ask("hi")
    assert (turn.last["code"], tries) == ("internal_error", [1])


async def test_a_slow_query_gets_three_tries_and_is_then_no_outage(backends):
    tries = []

    async def step():
        tries.append(1)
        async with backends.db.connection(seconds=0.3) as conn:
            await conn.execute(text("SELECT pg_sleep(30)"))

    with pytest.raises(TimeoutError):
        await retry_while_unavailable(step, seconds=8)
    assert len(tries) == 3


async def test_a_database_that_hangs_is_waited_for(backends):
    async with Link(backends.settings.database_url) as link:
        db = Database(backends.settings.model_copy(update={"database_url": link.url}))
        with pytest.raises(Unavailable) as caught:
            async with db.connection(seconds=0.5) as conn:
                link.freeze()
                await conn.execute(text("SELECT 1"))
        assert type(caught.value) is Unavailable
        link.mend()
        await db.close()


@pytest.mark.parametrize(
    ("condition", "raised"),
    [("disk_full", Unavailable), ("too_many_connections", Unavailable), ("out_of_memory", exc.DBAPIError)],
)
async def test_only_what_can_pass_is_an_outage_of_postgres(backends, condition, raised):
    with pytest.raises(raised):
        async with backends.db.connection() as conn:
            await conn.execute(text(f"DO $$ BEGIN RAISE {condition}; END $$"))


async def test_a_wrong_use_of_redis_is_no_outage(backends):
    await backends.redis.set("text", "a")
    with pytest.raises(ResponseError):
        async with using_redis():
            await backends.redis.xlen("text")
    with pytest.raises(DataError):
        async with using_redis():
            await backends.redis.set("text", None)
    with pytest.raises(FileNotFoundError):
        async with using_redis():
            raise FileNotFoundError


async def test_readyz_tells_that_redis_is_full_and_turns_still_end(new_stack, own_redis):
    stack, url = await new_stack(gateways=0, workers=0), own_redis()
    await stack.add_gateway(redis_url=url)
    await stack.add_worker(redis_url=url)
    async with Redis.from_url(url) as redis:
        await redis.config_set("maxmemory", 1)
        assert await readiness(stack, "redis") == (200, "full")
        assert (await stack.user().ask("hi")).answer == "echo: hi"
        await redis.config_set("maxmemory", 0)
    assert await readiness(stack, "redis") == (200, "ok")


# The first leaves Postgres no room to write a file. Hosts answer a full disk with the second.
@pytest.mark.parametrize("setting", ["temp_file_limit = 0", "default_transaction_read_only = on"])
async def test_a_database_that_cannot_write_is_not_ready(new_stack, setting):
    stack = await new_stack(gateways=0, workers=0)
    database = urlsplit(stack.settings.database_url).path[1:]
    async with stack.sql.acquire() as admin:
        await stack.add_gateway()
        await admin.execute(f"ALTER DATABASE {database} SET {setting}")
        await admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        assert [(await readiness(stack, "postgres"))[0] for _ in range(2)] == [503, 503]


async def test_a_service_whose_data_folder_is_full_is_not_ready(new_stack, tmp_path, monkeypatch):
    stack = await new_stack(workers=0, data_dir=tmp_path)
    assert (await readiness(stack, "disk"))[0] == 200
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
    assert await readiness(stack, "disk") == (503, "full")


async def test_streaming_follows_a_failover_of_redis(new_stack, model, own_redis):
    stack, old, new = await new_stack(gateways=0, workers=0), own_redis(), own_redis()
    async with Link(old) as address, Link(new) as replication, Redis.from_url(old) as old_primary:
        # The same password, as on a real pair.
        async with Redis.from_url(new) as new_primary:
            await new_primary.config_set("requirepass", urlsplit(old).password)
        await stack.add_gateway(redis_url=address.url)
        await stack.add_worker(redis_url=address.url)
        await stack.user().ask("before")

        # Open connections stay with the old primary, which does not even hear from the new one.
        address.redirect(new)
        replication.cut()
        await old_primary.replicaof("127.0.0.1", urlsplit(replication.url).port)

        model.script(["live", release := asyncio.Event(), " again"])
        async with asyncio.timeout(20), stack.user().start("after") as turn:
            await turn.until_answer("live")
            release.set()
            assert (await turn.finish()).answer == "live again"

        async def no_subscriber_is_left():
            return not await old_primary.pubsub_channels()

        await eventually(no_subscriber_is_left)


async def test_a_request_that_outlasts_a_shutdown_is_told_to_try_again(new_stack):
    stack = await new_stack(workers=0)
    holder = await asyncpg.connect(stack.settings.database_url)
    async with holder.transaction():
        await holder.execute("LOCK TABLE shares")
        asked = asyncio.ensure_future(stack.user().request("GET", "/v1/shares"))
        await eventually(lambda: holder.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        await stack.gateways[0].stop()
        response = await asked
    await holder.close()

    assert (response.status_code, response.headers.get("retry-after")) == (503, "1")
    assert response.json()["error"]["code"] == "unavailable"
