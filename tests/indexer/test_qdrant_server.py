"""How the indexer reaches a Qdrant server, against a stand-in that records its requests."""

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import indexer.app
from indexer.store.interface import Point, StoreRefused
from indexer.store.server import ServerStore, connect
from shared.errors import StartupError, Unavailable
from shared.settings import Settings
from tests.gateway.notes.helpers import add_indexer
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")


class StandIn:
    def __init__(self):
        self.version, self.status, self.keys = "1.20.2", 200, []

    async def handle(self, request):
        self.keys.append(request.headers.get("api-key"))
        about = {"title": "qdrant", "version": self.version}
        return web.json_response(
            about if request.path == "/" else {"result": {"collections": []}}, status=self.status
        )

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._server = TestServer(app)
        await self._server.start_server()
        self.url = f"http://127.0.0.1:{self._server.port}"
        return self

    async def __aexit__(self, *_):
        await self._server.close()


@pytest.fixture
async def qdrant():
    async with StandIn() as server:
        yield server


@pytest.mark.parametrize("variable", ["http_proxy", "all_proxy"])
async def test_calls_and_their_key_do_not_go_through_a_proxy(qdrant, monkeypatch, variable):
    async with StandIn() as proxy:
        for name in ("NO_PROXY", "no_proxy", "HTTP_PROXY", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, proxy.url)
        store = ServerStore(connect(Settings(qdrant_url=qdrant.url, qdrant_api_key="secret")))
        await store.names()
        await store.close()
    assert (qdrant.keys, proxy.keys) == (["secret"], [])


@pytest.mark.parametrize(
    "url", ["https://q.invalid", "http://q.invalid", "https://q.invalid/qdrant", "http://q.invalid:6333"]
)
async def test_a_url_is_used_as_it_is_written(url, monkeypatch):
    asked = []

    async def answer_without_a_network(_transport, request):
        asked.append(str(request.url))
        return httpx.Response(200, json={"result": {"collections": []}})

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer_without_a_network)
    store = ServerStore(connect(Settings(qdrant_url=url)))
    await store.names()
    await store.close()
    assert asked == [f"{url}/collections"]


@pytest.mark.parametrize(("status", "error"), [(400, StoreRefused), (401, Unavailable), (503, Unavailable)])
async def test_points_that_are_refused_are_no_outage(qdrant, status, error):
    qdrant.status = status
    store = ServerStore(connect(Settings(qdrant_url=qdrant.url)))
    with pytest.raises(error):
        await store.upsert("name", [Point(1, [1.0], ["ann"], [])])
    await store.close()


async def test_an_indexer_does_not_start_on_a_server_that_is_too_old(new_notes_stack, qdrant):
    qdrant.version = "1.9.7"
    app = indexer.app.create_app((await new_notes_stack(qdrant_url=qdrant.url)).settings)
    with pytest.raises(StartupError, match=r"1\.9\.7.*1\.19 or later"):
        async with app.router.lifespan_context(app):
            pass


async def test_a_server_that_comes_up_later_and_is_too_old_is_named_in_the_log(
    new_notes_stack, qdrant, capsys
):
    qdrant.version, qdrant.status = "1.18.0", 503
    stack = await new_notes_stack(qdrant_url=qdrant.url)
    running = await add_indexer(stack)
    qdrant.status = 200
    await eventually(lambda: "1.19 or later" in "".join(capsys.readouterr()))
    assert (await stack.http.get(f"{running.url}/readyz")).status_code == 503
