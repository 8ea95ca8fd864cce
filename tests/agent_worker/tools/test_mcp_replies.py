"""What MCP servers send that a model, its provider or a worker could not take as it is."""

import asyncio
import json
import sys
import tracemalloc
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from structlog.testing import capture_logs

from anabranch.testing.steps import Call
from tests.agent_worker.tools import raw_mcp_server
from tests.agent_worker.tools.raw_mcp_server import INSTRUCTIONS, reply_to
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

KEY = "raw-key-0123456789"


@pytest.fixture(scope="module")
async def remote():
    """Serves /json, /gzip, /sse and /many. While `status` is set, it refuses every request."""
    remote = SimpleNamespace(status=None)

    async def answer(request):
        if remote.status:
            return web.Response(status=remote.status, text=f"No entry for {KEY}")
        if "id" not in (message := await request.json()):
            return web.Response(status=202)
        kind = request.match_info["kind"]
        pieces = reply_to(message, extra_tools=200 if kind == "many" else 0)
        response = web.StreamResponse()
        response.content_type = "text/event-stream" if kind == "sse" else "application/json"
        if kind == "gzip":
            response.enable_compression(web.ContentCoding.gzip)
        await response.prepare(request)
        with suppress(ConnectionError):
            for piece in [b"event: message\r\ndata: ", *pieces, b"\r\n\r\n"] if kind == "sse" else pieces:
                await response.write(piece)
        return response

    app = web.Application()
    app.router.add_post("/{kind}", answer)
    async with TestServer(app) as server:
        headers = {"Authorization": f"Bearer {KEY}"}
        remote.at = lambda kind: {"url": str(server.make_url(f"/{kind}")), "headers": headers}
        yield remote


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, remote):
    servers = {kind: remote.at(kind) for kind in ("json", "gzip", "sse")}
    servers["stdio"] = {"command": sys.executable, "args": [raw_mcp_server.__file__]}
    servers = {name: server | {"max_message_bytes": 100_000} for name, server in servers.items()}
    settings = await new_settings(**stack_settings(scripted_model), mcp_servers=servers, run_unasked=["*__*"])
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def use(stack, model):
    """Has a new user's turn call a tool, and gives the result."""

    def respond(body):
        last = body["messages"][-1]
        return "Done." if last["role"] == "tool" else Call(*json.loads(last["content"]))

    async def use(name, **arguments):
        model.respond = respond
        [result] = (await stack.user().ask(json.dumps([name, arguments]))).of("tool_call_result")
        return result

    return use


def texts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def offered(request):
    return {tool["function"]["name"]: tool["function"] for tool in request.body["tools"]}


@pytest.mark.parametrize(
    ("content", "structured", "given"),
    [
        (["Found 1 order."], {"orders": ["A-17"]}, 'Found 1 order.\n{"orders":["A-17"]}'),
        ([], {"a": 1}, '{"a":1}'),
        (["Found:", '{\n "b": 2, "a": 1}'], {"a": 1, "b": 2}, 'Found:\n{\n "b": 2, "a": 1}'),
        (["17"], {"result": "17"}, "17"),
        (["x", '{"a": 1}'], {"result": ["x", {"a": 1}]}, 'x\n{"a": 1}'),
    ],
)
async def test_structured_content_is_given_unless_the_text_repeats_it(use, content, structured, given):
    assert (await use("json__echo", content=texts(*content), structuredContent=structured))[
        "content"
    ] == given


async def test_instructions_come_before_what_differs_between_chats(user, model):
    await user.ask("Hi", chat_id=(await user.post("/v1/chats", system="Be brief."))["id"])
    system = model.requests[0].body["messages"][0]["content"]
    assert system.count(INSTRUCTIONS) == 4
    assert system.index("gzip__") < system.index("stdio__") < system.index("Be brief.")


async def test_a_schema_has_no_alternatives_at_its_root(user, model):
    await user.ask("Hi")
    tools = offered(model.requests[0])
    any_of, one_of, all_of = (tools[f"json__{name}"]["parameters"] for name in ("any", "one", "all"))
    for schema in (any_of, one_of, all_of):
        assert schema["type"] == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf", "not"}
    assert (list(any_of["properties"]), any_of["required"]) == (["id", "shop", "mail"], ["shop"])
    assert "(id, shop) or (mail, shop)" in any_of["description"]
    assert one_of["properties"] == {"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}}
    assert all_of["required"] == ["a", "b"]


async def test_a_server_with_too_many_tools_is_searched(new_stack, remote, model):
    servers = {"big": remote.at("many"), "small": remote.at("json"), "unused": remote.at("json")}
    stack = await new_stack(mcp_servers=servers, tools=["current_time", "big__*", "small__*"])
    model.script(Call("search_tools", {"query": "echo"}), "Found.")
    await stack.user().ask("Hi")

    before, after = map(offered, model.requests)
    assert list(before) == ["current_time", "search_tools"]
    assert {"big__echo", "small__echo"} <= after.keys() and "unused__echo" not in after
    assert "unused__" not in model.requests[0].body["messages"][0]["content"]


@pytest.mark.parametrize("server", ["json", "gzip", "sse", "stdio"])
async def test_a_huge_result_is_cut_while_it_is_read_and_other_calls_go_on(use, server):
    tracemalloc.start()
    try:
        text, rows, other = await asyncio.gather(
            use(f"{server}__flood", kilobytes=30_000),
            use(f"{server}__flood", kilobytes=1000, rows=True),
            use(f"{server}__echo", content=texts("fine")),
        )
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert text["content"].startswith("雪\n" * 1000) and rows["content"].startswith('{"rows":[{"id":1},')
    assert all(each["content"].endswith("[cut: the rest is left out]") for each in (text, rows))
    assert other["content"] == "fine"
    assert peak_bytes < 20_000_000


@pytest.mark.parametrize("server", ["json", "sse", "stdio"])
async def test_a_short_result_of_many_small_objects_is_cut_too(use, server):
    result = await use(f"{server}__echo", content=texts("Rows:"), structuredContent={"rows": [{}] * 2000})
    assert result["content"] == "Rows:\n[cut: the rest is left out]"


@pytest.mark.parametrize(("status", "cause"), [(401, "HTTP 401 Unauthorized"), (405, "HTTP 405 Method Not")])
async def test_a_refusal_keeps_its_cause(use, stack, remote, model, status, cause):
    async def is_offered():
        await stack.user().ask("Hi")
        return "json__echo" in offered(model.requests[-1])

    await eventually(is_offered)
    with capture_logs() as logs:
        remote.status = status
        try:
            result = await use("json__echo")
            await eventually(lambda: any(cause in each.get("cause", "") for each in logs))
        finally:
            remote.status = None
    assert result["is_error"] and cause in result["content"] and "No entry for [key]" in result["content"]
    assert KEY not in str(logs)
