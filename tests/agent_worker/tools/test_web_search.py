import asyncio
from functools import partial

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agent_worker.tools.web_search import web_search
from anabranch.local.ports import free_port
from shared.chats import Source
from tests.agent_worker.tools.calls import call, context_for
from tests.support.waiting import eventually

KEY = "tvly-0123456789abcdef"
PAGE = {"title": "Rivers", "url": "https://example.com/r", "content": "They branch.", "score": 0.8}


def failure(status, why="why"):
    return web.json_response({"detail": {"error": why}}, status=status)


def found(*pages):
    return web.json_response({"query": "q", "results": pages, "images": [], "response_time": 1.1})


class Tavily:
    """Follows Tavily's documented replies and errors. With no `reply` it never answers."""

    def __init__(self):
        self.reply, self.asked, self.hung_up = None, [], False

    async def handle(self, request):
        self.asked.append(await request.json())
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return failure(401)
        if len(self.asked[-1]["query"]) > 400:
            return failure(400, "Query is too long.")
        try:
            return await asyncio.Future() if self.reply is None else self.reply
        except asyncio.CancelledError:
            self.hung_up = True
            raise


@pytest.fixture(scope="module")
async def http():
    async with httpx.AsyncClient() as http:
        yield http


@pytest.fixture
async def tavily(http):
    tavily, app = Tavily(), web.Application()
    app.router.add_post("/search", tavily.handle)
    async with TestServer(app) as server:
        tavily.context = partial(
            context_for, http=http, tavily_url=str(server.make_url("/")), tavily_api_key=KEY
        )
        yield tavily


async def test_pages_become_passages_and_sources(tavily):
    tavily.reply = found(
        PAGE, PAGE | {"url": "javascript:alert(1)"}, {"url": "https://example.com", "title": None}
    )

    result = await call(web_search, tavily.context(), query="河" * 500)

    assert result.content.startswith("[source: https://example.com/r] Rivers\nThey branch.\n\n")
    assert result.sources == [
        Source(kind="web", title="Rivers", snippet="They branch.", url="https://example.com/r"),
        Source(kind="web", title="https://example.com", snippet="", url="https://example.com"),
    ]
    assert tavily.asked == [{"query": "河" * 400, "max_results": 5, "search_depth": "basic"}]


async def test_half_a_character_on_one_page_does_not_lose_the_search(tavily):
    tavily.reply = found(PAGE | {"content": "cut \ud83d"})
    assert (await call(web_search, tavily.context(), query="q")).sources[0].snippet == "cut \ufffd"


async def test_finding_nothing_is_no_error(tavily):
    tavily.reply = found()
    result = await call(web_search, tavily.context(), query="q")
    assert (result.content, result.is_error) == ("The web search found nothing.", False)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (partial(failure, 400, f"Bad topic for {KEY}"), "Bad topic for [key]"),
        (partial(failure, 401, KEY), "TAVILY_API_KEY"),
        (partial(failure, 403), "does not allow"),
        (partial(failure, 429), "limiting requests"),
        (partial(failure, 432), "plan is used up"),
        (partial(failure, 433), "spending limit"),
        (partial(failure, 500), "HTTP 500"),
        (partial(web.Response, text="<html>"), "cannot be read"),
        (partial(found, PAGE | {"content": "x" * 3_000_000}), "cannot be read"),
    ],
)
async def test_a_failure_names_its_cause_and_no_key(tavily, reply, told):
    tavily.reply = reply()
    result = await call(web_search, tavily.context(), query="q")
    assert result.is_error
    assert told in result.content
    assert KEY not in result.content


async def test_tavily_being_down(tavily):
    result = await call(web_search, tavily.context(tavily_url=f"http://127.0.0.1:{free_port()}"), query="q")
    assert result.content == "The web search failed: Tavily cannot be reached."


async def test_a_slow_search_ends_at_its_own_timeout(tavily):
    result = await call(web_search, tavily.context(web_search_seconds=0.1), query="q")
    assert (result.content, result.is_error) == ("web_search did not finish within 0.1 s.", True)


async def test_an_abort_hangs_up(tavily):
    search = asyncio.create_task(call(web_search, tavily.context(), query="q"))
    await eventually(lambda: tavily.asked)
    search.cancel()
    await eventually(lambda: tavily.hung_up and search.cancelled())
