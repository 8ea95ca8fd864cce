"""MCP servers that expire sessions, limit rates, insist on `initialize`, or list awkward schemas."""

import asyncio
import json
import re
import sys
from uuid import uuid4

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from jsonschema import validate
from structlog.testing import capture_logs

from anabranch.testing.steps import Call
from tests.agent_worker.agents.helpers import offered
from tests.agent_worker.tools import raw_mcp_server
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

SEARCH = {
    "type": "object",
    "properties": {
        "$filter": {"type": "string", "description": "An OData filter."},
        "since": {"type": "string"},
        "since<": {"type": "string"},
        "since>": {"$ref": "#/properties/since<"},
        "x" * 70: {"type": "integer"},
        "ids": {"type": "array"},
        "page": {
            "properties": {"items": {"anyOf": [{"type": ["array", "null"]}]}},
            "default": {"type": "array"},
        },
        "point": {"type": "array", "items": [{"type": "number"}, {"type": "array"}]},
    },
    "required": ["$filter"],
}


class Remote:
    """An MCP server with sessions, over HTTP."""

    def __init__(self):
        self.sessions = set()
        self.keeps_sessions_for_calls = True
        # While this is set, every request is answered with it.
        self.status = None
        self.refused = []
        # The arguments of the calls that it has run. One with `held` ends only once `release` is set.
        self.calls = []
        self.release = asyncio.Event()

    async def answer(self, request):
        message, headers = await request.json(), {}
        method, session = message["method"], request.headers.get("mcp-session-id")
        if self.status:
            self.refused.append(method)
            return web.Response(status=self.status)
        if method == "initialize":
            self.sessions.add(headers.setdefault("mcp-session-id", uuid4().hex))
            about = {"serverInfo": {"name": "remote", "version": "1"}, "capabilities": {"tools": {}}}
            result = {"protocolVersion": "2025-06-18", **about}
        elif session not in self.sessions or (method == "tools/call" and not self.keeps_sessions_for_calls):
            return web.Response(status=404 if session else 400)
        elif "id" not in message:
            return web.Response(status=202)
        elif method == "tools/list":
            schemas = {"search": SEARCH, "pay": {"type": "object"}}
            result = {"tools": [{"name": name, "inputSchema": each} for name, each in schemas.items()]}
        else:
            self.calls.append(arguments := message["params"]["arguments"])
            if arguments.get("held"):
                await self.release.wait()
            result = {"content": [{"type": "text", "text": "done"}]}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result}, headers=headers)


@pytest.fixture(scope="module")
async def shared_remote():
    remote, app = Remote(), web.Application()
    app.router.add_post("/mcp", remote.answer)
    async with TestServer(app) as server:
        remote.url = str(server.make_url("/mcp"))
        yield remote


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, shared_remote):
    servers = {
        "remote": {"url": shared_remote.url},
        "strict": {"command": sys.executable, "args": [raw_mcp_server.__file__, "--initialize-first"]},
    }
    settings = await new_settings(**stack_settings(scripted_model), mcp_servers=servers, run_unasked=["*__*"])
    async with Stack(settings) as stack:
        await stack.add_gateway()
        stack.tools = (await stack.add_worker()).app.state.context.toolbox.tools
        yield stack


@pytest.fixture
async def remote(shared_remote, stack):
    await eventually(lambda: "remote__pay" in stack.tools())
    shared_remote.calls, shared_remote.refused, shared_remote.release = [], [], asyncio.Event()
    yield shared_remote
    shared_remote.status, shared_remote.keeps_sessions_for_calls = None, True
    shared_remote.release.set()


@pytest.fixture
def use(stack, model):
    """Has a new user's turn call a tool, and gives the text of the result."""

    def respond(body):
        last = body["messages"][-1]
        return "Done." if last["role"] == "tool" else Call(*json.loads(last["content"]))

    async def use(name, **arguments):
        model.respond = respond
        [result] = (await stack.user().ask(json.dumps([name, arguments]))).of("tool_call_result")
        return result["content"]

    return use


async def test_a_stdio_server_that_exits_unless_initialize_comes_first_connects(use):
    assert await use("strict__echo", content=[{"type": "text", "text": "here"}]) == "here"


async def search_schema(user, model):
    await user.ask("Hi")
    tools = {tool["function"]["name"]: tool["function"] for tool in model.requests[-1].body["tools"]}
    return tools["remote__search"]["parameters"]


async def test_property_names_that_providers_refuse_are_replaced_and_mapped_back(remote, user, model, use):
    schema = await search_schema(user, model)
    names = list(schema["properties"])
    assert len(names) == len(SEARCH["properties"])
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in names)
    assert (schema["required"], names[1]) == (names[:1], "since")
    assert "since<" in schema["properties"][names[2]]["description"]
    assert "An OData filter." in schema["properties"][names[0]]["description"]

    values = ["a eq 1", "2020", "2021", "2019", 7]
    arguments = dict(zip(names, values, strict=False))
    # This follows the reference to a property that was renamed.
    validate(arguments, schema)
    assert await use("remote__search", **arguments) == "done"
    assert remote.calls == [dict(zip(SEARCH["properties"], values, strict=False))]


async def test_every_array_has_a_schema_for_its_items(remote, user, model):
    properties, anything = (await search_schema(user, model))["properties"], {"items": {}}
    assert properties["ids"] == {"type": "array", **anything}
    assert properties["page"] == {
        "properties": {"items": {"anyOf": [{"type": ["array", "null"], **anything}]}},
        "default": {"type": "array"},
    }
    places = [{"type": "number"}, {"type": "array", **anything}]
    assert properties["point"] == {"type": "array", "prefixItems": places, **anything}


async def test_a_429_fails_only_the_call_that_got_it(remote, use, model):
    held = asyncio.create_task(use("remote__pay", held=True))
    await eventually(lambda: remote.calls)
    sessions, remote.status = set(remote.sessions), 429

    for _ in range(2):
        assert "HTTP 429" in await use("remote__pay")
    await eventually(lambda: "tools/list" in remote.refused)
    remote.status = None

    assert await use("remote__pay") == "done"
    remote.release.set()
    assert await held == "done"
    assert all("remote__pay" in offered(request) for request in model.requests)
    assert remote.sessions == sessions


async def test_a_running_call_gets_its_result_though_its_server_is_taken_for_down(remote, use, stack):
    held = asyncio.create_task(use("remote__pay", held=True))
    await eventually(lambda: remote.calls)
    remote.status = 503

    assert "HTTP 503" in await use("remote__pay")
    await eventually(lambda: "remote__pay" not in stack.tools())
    remote.release.set()

    assert await held == "done"


async def test_calls_in_an_expired_session_are_made_once_in_a_new_one(remote, use, model):
    held = asyncio.create_task(use("remote__pay", held=True))
    await eventually(lambda: remote.calls)
    remote.sessions.clear()

    with capture_logs() as logs:
        results = await asyncio.gather(*(use("remote__pay", number=number) for number in range(5)))
    remote.release.set()

    assert [*results, await held] == ["done"] * 6
    assert sorted(call["number"] for call in remote.calls[1:]) == list(range(5))
    assert len(remote.sessions) == 1
    assert not [each for each in logs if each["event"] == "mcp_server_down"]


async def test_a_call_that_finds_the_new_session_expired_too_is_reported_as_not_made(remote, use):
    remote.keeps_sessions_for_calls = False
    assert (await use("remote__pay")).endswith("The call was not made.")


async def test_a_misspelt_tool_in_ask_before_is_logged_once_its_server_has_connected(remote, new_stack):
    with capture_logs() as logs:
        await new_stack(mcp_servers={"remote": {"url": remote.url}}, ask_before=["remote__pya", "remote__s*"])
    logged = [each for each in logs if each["event"] == "ask_before_matches_no_tool"]
    assert [(each["log_level"], each["pattern"]) for each in logged] == [("error", "remote__pya")]
