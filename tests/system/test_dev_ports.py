"""A port is chosen before its service binds it. `dev` never takes whoever got there first for its own."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest
from aiohttp import web

from anabranch.dev import stack as dev_stack
from anabranch.errors import StackError
from anabranch.local import ports
from shared.settings import variable_for
from tests.anabranch.running import Shell
from tests.gateway.notes.embeddings import Embeddings


@asynccontextmanager
async def another_service(port):
    """Answers as a worker does, and gives the list of the keys that it is sent."""
    keys = []

    async def answer(request):
        keys.extend(request.headers.getall("Authorization", ()))
        return web.json_response({"status": "ok"}, status=200 if request.path == "/healthz" else 404)

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    try:
        await web.TCPSite(runner, ports.LOOPBACK, port).start()
        yield keys
    finally:
        await runner.cleanup()


@pytest.fixture
async def shell(tmp_path, settings):
    async with Embeddings() as embeddings:
        given = settings.model_dump(include={"database_url", "redis_url"}) | embeddings.settings
        yield Shell(tmp_path, **{variable_for(name): value for name, value in given.items()})


@pytest.mark.slow
async def test_dev_stops_if_the_port_that_was_asked_for_is_taken_while_it_starts(shell, monkeypatch):
    port, loop = ports.free_port(), asyncio.get_running_loop()
    stranger, check_redis, keys = another_service(port), dev_stack._check_redis, []

    def take_the_port_first(url):
        keys.append(asyncio.run_coroutine_threadsafe(stranger.__aenter__(), loop).result(10))
        check_redis(url)

    monkeypatch.setattr(dev_stack, "_check_redis", take_the_port_first)
    try:
        result = await shell.call("dev", "--port", port)
    finally:
        await stranger.__aexit__(None, None, None)

    assert keys == [[]]
    assert result.returncode == 1 and f"Port {port} is taken" in result.stderr


@pytest.mark.slow
async def test_dev_chooses_again_if_a_port_of_its_own_choice_is_taken(shell, monkeypatch):
    taken, ready = ports.free_port(), []

    def ask_the_gateway_and_stop(stack):
        dev = dev_stack.state.running_dev(stack.data_dir)
        ready.append(httpx.get(f"{dev.url}/v1/me", headers={"Authorization": f"Bearer {dev.key}"}))

    # The gateway's port looks free until a service has been launched on it.
    def first_the_taken_one(wanted):
        return ports.free_port() if (shell.data / "dev/gateway.log").exists() else taken

    monkeypatch.setattr(dev_stack, "gateway_port", first_the_taken_one)
    monkeypatch.setattr(dev_stack.DevStack, "keep_alive", ask_the_gateway_and_stop)
    (shell.data / "dev").mkdir(parents=True)
    (shell.data / "dev/has-run").touch()
    async with another_service(taken) as keys:
        result = await shell.call("dev")

    assert (result.returncode, keys) == (0, []), result.stderr
    assert [response.status_code for response in ready] == [200]


def test_the_gateways_port_is_not_also_given_to_a_worker(monkeypatch):
    port = ports.free_port()
    monkeypatch.setattr(ports, "_handed_out", set())
    monkeypatch.setattr(ports, "_QUIET_PORTS", [port] * 100)

    assert ports.gateway_port(port) == port
    with pytest.raises(StackError, match="no free port"):
        ports.free_port()
