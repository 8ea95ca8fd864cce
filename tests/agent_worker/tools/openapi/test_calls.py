import json
from urllib.parse import unquote

import pytest
from aiohttp import web

from agent_worker.tools.toolbox import open_toolbox
from anabranch.local.ports import free_port
from anabranch.testing.services import entered_aside
from shared.settings import Settings
from tests.agent_worker.tools.calls import call, context_for

KEY = "the-key-of-the-api"


@pytest.fixture(scope="module")
async def tools(running_api):
    chosen = running_api.settings(headers={"X-Api-Key": KEY}, operations=["*_task*"], max_reply_bytes=10_000)
    down = running_api.settings(base_url=f"http://127.0.0.1:{free_port()}")
    async with entered_aside(open_toolbox(Settings(openapi={"pm": chosen, "down": down}))) as toolbox:
        yield toolbox.tools()


async def test_each_argument_goes_to_its_place(api, tools):
    [top] = (name for name in tools["pm__list_tasks"].parameters["properties"] if "top" in name)
    query = {"q": "a&b=c #雪", top: 5, "tag": ["x", True], "ids": [1, 2], "where": {"done": False}}
    assert (await call(tools["pm__list_tasks"], **query)).content == '{"ok": true}'
    await call(tools["pm__create_task"], title="a", steps=None)
    await call(tools["pm__put_task"], id="a?b#c %2F;", body={"id": "x y", "meta": {"k": [1, 2]}})

    listed, created, put = api.requests
    assert listed.target == (
        "/api/tasks?q=a%26b%3Dc%20%23%E9%9B%AA&%24top=5&tag=x&tag=true&ids=1%2C2&where%5Bdone%5D=false"
    )
    assert (created.method, json.loads(created.body)) == ("POST", {"title": "a", "steps": None})
    assert (created.headers["content-type"], created.headers["x-api-key"]) == ("application/json", KEY)
    assert put.target == "/api/tasks/a%3Fb%23c%20%252F%3B"
    assert unquote(put.body) == "id=x+y&meta[k]=1&meta[k]=2"


@pytest.mark.parametrize(
    "value",
    [
        "..",
        ".",
        "",
        " ",
        "../admin",
        "1/finish",
        "..\\a",
        "1\n",
        None,
        {},
        [".."],
        "export",
        "Export",
        "a" * 2000,
    ],
)
async def test_an_argument_cannot_leave_its_place_in_the_path(api, tools, value):
    result = await call(tools["pm__get_task"], id=value)
    assert (result.is_error, result.was_run, api.requests) == (True, False, [])


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("list_tasks", {"X-Tenant": "other"}, "It takes no X-Tenant. It takes: q,"),
        ("list_tasks", {"session": "other"}, "It takes no session"),
        ("list_tasks", {"q": {"admin": "1"}}, "q cannot be an object"),
        ("create_task", {}, "It needs title"),
    ],
)
async def test_bad_arguments_are_named_and_nothing_is_sent(api, tools, tool, arguments, advice):
    refusal = await call(tools[f"pm__{tool}"], **arguments)
    assert advice in refusal.content
    assert await tools[f"pm__{tool}"].check(context_for(), arguments) == refusal
    assert api.requests == []


@pytest.mark.parametrize(
    ("reply", "is_error", "ending"),
    [
        ({"status": 204}, False, "HTTP 204 No Content."),
        ({"body": b"\x89PNG", "content_type": "image/png"}, False, "left out: only text can be shown]"),
        ({"body": "é".encode("latin-1"), "content_type": "text/csv", "charset": "latin-1"}, False, "é"),
        ({"text": "x" * 5_000_000}, False, "x\n[cut: the rest is left out]"),
        ({"status": 422, "text": "title is too long"}, True, "It said: title is too long"),
        ({"status": 401, "text": f"Bad key {KEY}"}, True, "Bad key [key]"),
        ({"status": 429, "headers": {"Retry-After": "7"}}, True, "again in 7 s."),
        ({"status": 502, "text": "<html>", "content_type": "text/html"}, True, "taken effect all the same."),
        ({"status": 307, "headers": {"Location": "/api/other"}}, True, "taken effect all the same."),
    ],
)
async def test_what_the_model_is_told_of_a_reply(api, tools, reply, is_error, ending):
    api.respond = lambda _: web.Response(**reply)
    result = await call(tools["pm__create_task"], title="a")
    assert result.content.endswith(ending) and len(result.content) < 10_100
    assert (result.is_error, len(api.requests)) == (is_error, 1)


async def test_a_lost_connection_is_not_tried_again(api, tools):
    api.respond = lambda request: request.transport.abort() or web.Response()
    assert "may have taken effect" in (await call(tools["pm__create_task"], title="a")).content
    assert len(api.requests) == 1
    assert "was not made" in (await call(tools["down__create_task"], title="a")).content


async def test_no_cookie_is_kept(api, tools):
    api.respond = lambda _: web.Response(headers={"Set-Cookie": "session=ada"})
    for _ in range(2):
        await call(tools["pm__list_tasks"])
    assert "cookie" not in api.requests[1].headers
