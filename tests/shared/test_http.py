import asyncio
import os
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

from agent_worker.tools.toolbox import open_toolbox
from anabranch.client.connection import connect_to
from shared.errors import Unavailable
from shared.http import http_client
from shared.notes.indexer_client import IndexerClient
from shared.settings import Settings
from tests.support.socks import socks_proxy
from tests.support.waiting import eventually


def get_as_a_command(url, path):
    with connect_to(url, "key", use_proxy=True) as client:
        client.request("GET", path)


@pytest.fixture
def environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.fixture
async def server():
    """Plays a server and a proxy. A request to a proxy names the whole URL, a direct one only the path."""

    async def answer(reader, writer):
        server.asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        server.asked, server.port = [], server.sockets[0].getsockname()[1]
        server.url = f"http://127.0.0.1:{server.port}"
        yield server


async def test_a_proxy_of_the_environment_serves_the_outside_but_not_the_indexer(environment, server):
    environment(http_proxy=server.url)
    settings = Settings(indexer_url=server.url)
    async with http_client(settings) as http:
        await IndexerClient(settings, http).check()
        await http.get("http://outside.invalid/")
    assert server.asked == ["/internal/ready", "http://outside.invalid/"]


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [
        ("fd00::/8, 127.0.0.0/8", True),
        ("fd00::/8,10.0.0.0/8,[::1],*.example.com", False),
        ("localhost,127.0.0.1", True),
        ("example.com,*", True),
    ],
)
async def test_no_proxy_may_hold_ranges_of_addresses(environment, server, no_proxy, direct):
    environment(HTTP_PROXY=server.url, NO_PROXY=no_proxy)
    async with http_client(Settings()) as http:
        await http.get(f"{server.url}/")
    await asyncio.to_thread(get_as_a_command, server.url, "/")
    assert server.asked == ["/" if direct else f"{server.url}/"] * 2


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
async def test_the_services_and_the_commands_go_through_a_socks_proxy(environment, server, scheme):
    async with socks_proxy({"outside.invalid": server.port}) as (url, asked):
        environment(ALL_PROXY=url.replace("socks5", scheme))
        async with http_client(Settings()) as http:
            await http.get("http://outside.invalid/service")
        await asyncio.to_thread(get_as_a_command, "http://outside.invalid", "/command")
    assert (asked, server.asked) == (["outside.invalid"] * 2, ["/service", "/command"])


async def test_a_bug_of_ours_is_not_taken_for_a_silent_indexer():
    def handle(request):
        raise failure

    async with httpx.AsyncClient(transport=httpx.MockTransport(handle)) as http:
        for failure, seen in ((httpx.ConnectError("no"), Unavailable), (AttributeError(), AttributeError)):
            with pytest.raises(seen) as caught:
                await IndexerClient(Settings(), http).check()
            assert failure in (caught.value, caught.value.__cause__)


async def test_an_mcp_server_and_a_model_download_go_through_a_socks_proxy(environment, server, tmp_path):
    async with socks_proxy({"mcp.invalid": server.port, "hub.invalid": server.port}) as (url, asked):
        environment(ALL_PROXY=url.replace("socks5", "socks"), NO_PROXY="fd00::/8")
        async with open_toolbox(Settings(mcp_servers={"crm": {"url": "http://mcp.invalid/mcp"}})):
            await eventually(lambda: "/mcp" in server.asked, 5)
        environment(HF_ENDPOINT="http://hub.invalid", HF_HOME=str(tmp_path), HF_HUB_OFFLINE="0")
        download = "from indexer.models.files import find_model; find_model('some/model')"
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", download], capture_output=True)
    assert set(asked) == {"mcp.invalid", "hub.invalid"}


async def test_a_model_is_reached_through_a_socks_proxy_unless_its_range_is_exempt(
    environment, new_stack, model
):
    stack = await new_stack(workers=0)
    async with socks_proxy({"model.invalid": urlsplit(model.url).port}) as (url, asked):
        environment(ALL_PROXY=url, NO_PROXY="fd00::/8,127.0.0.0/8")
        for base_url in ("http://model.invalid/v1", model.url):
            worker = await stack.add_worker(openai_base_url=base_url)
            assert (await stack.user().ask("hi")).answer == "echo: hi"
            await worker.stop()
    assert asked == ["model.invalid"]
