"""The commands that need no gateway."""

import asyncio
import socket

import pytest

from anabranch.local.ports import free_port, gateway_port
from anabranch.local.state import DevState, dev_folder, publish
from gateway.auth.keys import find_key
from tests.anabranch.running import Shell


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


async def test_a_key_is_created_listed_and_revoked(shell, settings, backends):
    shell.env["ANABRANCH_DATABASE_URL"] = settings.database_url

    async def stored(key):
        async with backends.db.connection() as conn:
            return await find_key(conn, key)

    key = (await shell.call("keys", "create", "李雷", "--admin")).stdout.removesuffix("\n")
    assert ((found := await stored(key)).user_id, found.admin) == ("李雷", True)

    listed = (await shell.call("keys", "list")).stdout
    assert listed.split()[0] == found.id
    assert key not in listed

    assert (await shell.call("keys", "revoke", found.id)).returncode == 0
    assert await stored(key) is None
    assert (await shell.call("keys", "revoke", found.id)).returncode == 1


async def test_keys_asks_for_the_migration_and_works_after_it(shell, new_database):
    shell.env["ANABRANCH_DATABASE_URL"] = await new_database(empty=True)

    assert "Run `anabranch migrate`" in (await shell.call("keys", "list")).stderr
    both = await asyncio.gather(shell.start_and_wait("migrate"), shell.start_and_wait("migrate"))

    assert [each.returncode for each in both] == [0, 0]
    assert (await shell.call("keys", "list")).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        ("ask hi", {}, "No `anabranch dev` is running"),
        ("keys list", {}, "set ANABRANCH_DATABASE_URL"),
        ("keys list", {"ANABRANCH_DATABASE_URL": "postgres://a:b@{closed}/c"}, "Cannot use the database"),
        ("ask hi", {"ANABRANCH_URL": "http://{closed}"}, "set ANABRANCH_API_KEY too"),
        ("ask hi", {"ANABRANCH_URL": "http://[::1", "ANABRANCH_API_KEY": "k"}, "must be a gateway's address"),
        ("ask hi", {"ANABRANCH_URL": "{closed}", "ANABRANCH_API_KEY": "k"}, "must be a gateway's address"),
        ("ask hi", {"ANABRANCH_URL": "http://{closed}", "ANABRANCH_API_KEY": "“k”"}, "Copy it again"),
        (
            "ask hi",
            {"ANABRANCH_URL": "http://{closed}", "ANABRANCH_API_KEY": "k"},
            "No answer from the gateway",
        ),
        ("dev", {"ANABRANCH_REDIS_URL": "redis://{closed}"}, "Cannot use the Redis"),
        ("dev", {"ANABRANCH_MAX_ROUNDS": "many"}, "ANABRANCH_MAX_ROUNDS"),
    ],
)
async def test_a_command_that_cannot_go_on_names_the_cause(shell, arguments, settings, cause):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{not_listening.getsockname()[1]}"
        shell.env |= {name: value.format(closed=closed) for name, value in settings.items()}

        result = await shell.call(*arguments.split())

    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


async def test_a_taken_port_is_refused_if_asked_for_and_else_passed_over(shell, monkeypatch):
    port = free_port()
    monkeypatch.setattr("anabranch.local.ports._GATEWAY_PORTS", range(port, port + 100))

    with socket.create_server(("127.0.0.1", port)):
        assert f"Port {port} is taken" in (await shell.call("dev", "--port", port)).stderr
        assert gateway_port(None) > port


async def test_the_key_of_a_killed_dev_is_not_sent_to_its_old_port(shell):
    dev_folder(shell.data).mkdir(parents=True)
    publish(shell.data, DevState("1 -1.00", f"http://127.0.0.1:{free_port()}", "key", "postgres://"))

    assert "No `anabranch dev` is running" in (await shell.call("ask", "hi")).stderr
