import asyncio
import os
import signal
import subprocess
import sys

import asyncpg
import psutil
import pytest
import redis

from anabranch.errors import StackError
from anabranch.local import conda
from anabranch.local.postgres import Postgres
from anabranch.local.process import Process, is_alive
from anabranch.local.redis import Redis


async def value_of(url, query):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("a folder's 名字"), fsync=False)
    server.start()
    yield server
    server.stop()


async def test_postgres_comes_back_with_its_data_after_sigkill(postgres):
    await value_of(postgres.url, "CREATE TABLE kept AS SELECT lower('É你好') AS word")

    os.kill(postgres.pid, signal.SIGKILL)
    await asyncio.to_thread(postgres.start)

    assert await value_of(postgres.url, "SELECT word FROM kept") == "é你好"


async def test_postgres_needs_its_password(postgres):
    with pytest.raises(asyncpg.InvalidPasswordError):
        await value_of(f"postgresql://postgres:wrong@127.0.0.1:{postgres.port}/postgres", "SELECT 1")


def test_redis_needs_its_password_and_keeps_it_off_the_command_line(tmp_path):
    server = Redis(tmp_path)
    server.start()
    try:
        with redis.Redis(port=server.port) as stranger, pytest.raises(redis.AuthenticationError):
            stranger.ping()
        assert (tmp_path / "password").read_text() not in " ".join(psutil.Process(server.pid).cmdline())
        assert (tmp_path / "password").stat().st_mode & 0o077 == 0
    finally:
        server.stop()


def test_a_process_that_dies_is_reported_with_its_last_words(tmp_path):
    process = Process("doomed", tmp_path)
    process.spawn([sys.executable, "-c", "print('out of cheese'); raise SystemExit(3)"])

    with pytest.raises(StackError, match=r"(?s)doomed exited with code 3.*out of cheese"):
        process.wait_until(lambda: False)


def test_a_later_run_ends_what_an_earlier_one_left(tmp_path):
    earlier = Process("sleeper", tmp_path)
    earlier.spawn(["sleep", "60"])
    left = psutil.Process(earlier.pid)

    Process("sleeper", tmp_path).stop()

    assert not is_alive(left)
    earlier.stop()


def test_a_stranger_that_got_the_same_process_id_is_left_alone(tmp_path):
    with subprocess.Popen(["sleep", "60"]) as stranger:
        (tmp_path / "sleeper.pid").write_text(f"{stranger.pid} 0.01")

        Process("sleeper", tmp_path).stop()

        assert stranger.poll() is None
        stranger.kill()


def test_an_install_that_failed_is_reported_and_not_taken_for_done(tmp_path, monkeypatch):
    async def cut_short(specs, prefix):
        prefix.mkdir()
        raise OSError("the network is down")

    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(conda, "_solve_and_link", cut_short)

    for _ in range(2):
        with pytest.raises(StackError, match="redis-server from conda-forge: the network is down"):
            conda.conda_prefix("redis-server")
