import asyncio
import gzip
from contextlib import aclosing, asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agent_worker.providers.catalogue import open_models
from agent_worker.providers.failures import StaleConnection
from agent_worker.providers.model import ModelError, Reply
from agent_worker.tools.current_time import current_time
from anabranch.local.ports import free_port
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Break, Call, End, Raw, Refuse, Stale, Think
from shared.chats import ToolCall
from shared.model_requests.request import Request
from shared.settings import Settings
from tests.agent_worker.providers.messages import said
from tests.agent_worker.providers.shapes import DONE, HI, STOP, event
from tests.support.waiting import eventually

KEY = "sk-0123456789abcdef"
REQUEST = Request([said("user", "hello")], [current_time])
KEEP_ALIVE = Raw(b": wait\n\n" + event({"type": "ping"}))


@pytest.fixture
async def server():
    async with ScriptedModel() as server:
        yield server


@asynccontextmanager
async def model_at(url, silence=20, thinking=600, **fields):
    timeouts = {"model_silence_seconds": silence, "model_thinking_seconds": thinking}
    settings = Settings(models={"m": fields}, openai_base_url=url, openai_api_key=KEY, **timeouts)
    async with open_models(settings) as models:
        yield models["m"]


@pytest.fixture
async def model(server):
    async with model_at(server.url) as model:
        yield model


async def ask(model):
    """The texts of the deltas, the reply, and the error if there was one."""
    texts, reply = [], Reply()
    try:
        async for delta in model.stream(REQUEST, reply):
            texts.append(delta.text)
    except ModelError as error:
        return texts, reply, error
    return texts, reply, None


async def test_a_reply_arrives_whole(server, model):
    server.script([Think("hm"), "One", " moment", Call("current_time", {"timezone": "UTC"}, id="c1")])

    texts, reply, error = await ask(model)

    assert (texts, error, reply.finish_reason) == (["hm", "One", " moment"], None, "tool_calls")
    assert reply.tool_calls == [ToolCall("c1", "current_time", {"timezone": "UTC"})]
    assert reply.usage.total_tokens == server.requests[0].usage["total_tokens"]
    assert server.requests[0].headers.getall("Authorization") == [f"Bearer {KEY}"]


async def test_a_finished_stream_leaves_its_connection_for_the_next(server, model):
    for _ in range(3):
        await ask(model)
    assert len({request.port for request in server.requests}) == 1


async def test_only_a_connection_that_is_lost_at_once_counts_as_stale(server, model):
    server.script(Stale(), Break(), [1.05, Stale()])
    for is_stale in (True, False, False):
        _, reply, error = await ask(model)
        assert (error.code, reply.billable) == ("model_interrupted", True)
        assert isinstance(error, StaleConnection) == is_stale
    assert len(server.requests) == 3


async def test_no_cap_on_connections_holds_a_stream_back(server, model):
    release = asyncio.Event()
    server.respond = lambda _: [release, "go"]
    calls = asyncio.gather(*(ask(model) for _ in range(120)))
    await eventually(lambda: len(server.requests) == 120)
    release.set()
    assert [texts for texts, _, _ in await calls] == [["go"]] * 120


async def test_closing_the_generator_hangs_up(server, model):
    server.script(["a", asyncio.Event()])
    async with aclosing(model.stream(REQUEST, Reply())) as deltas:
        await anext(deltas)
    await eventually(server.requests[0].closed.is_set)


@pytest.mark.parametrize("first", [[], ["a"]], ids=["before the headers", "between deltas"])
async def test_cancelling_hangs_up_and_the_call_may_be_billed(server, model, first):
    server.script([*first, asyncio.Event()])
    reply, heard = Reply(), []

    async def read():
        async for delta in model.stream(REQUEST, reply):
            heard.append(delta.text)

    task = asyncio.create_task(read())
    await eventually(lambda: server.requests and heard == first)
    task.cancel()
    await eventually(lambda: server.requests[0].closed.is_set() and task.cancelled())
    assert reply.billable


@pytest.mark.parametrize(
    "steps",
    [[asyncio.Event()], ["a", asyncio.Event()], ["a", *[KEEP_ALIVE, 0.02] * 500]],
    ids=["no headers", "after a delta", "only keep-alives after a delta"],
)
async def test_silence_ends_the_call(server, steps):
    server.script(steps)
    async with model_at(server.url, silence=0.2) as model:
        _, reply, error = await ask(model)
        await eventually(server.requests[0].closed.is_set)
    assert (error.code, error.retryable, reply.billable) == ("model_timeout", True, True)
    assert not server.requests[0].finished


async def test_a_model_that_thinks_behind_keep_alives_is_waited_for(server):
    server.script([*[KEEP_ALIVE, 0.05] * 24, "Done."])
    async with model_at(server.url, silence=1) as model:
        texts, _, error = await ask(model)
    assert (texts, error) == (["Done."], None)


@pytest.mark.parametrize(
    "start",
    [[], [Raw(event({"choices": [{"delta": {"reasoning_content": "Hm."}}]}))], ["a", Call("current_time")]],
    ids=["at first", "after a thought", "after a tool call"],
)
async def test_keep_alives_alone_do_not_hold_a_call_for_ever(server, start):
    server.script([*start, *[KEEP_ALIVE, 0.02] * 500])
    async with model_at(server.url, silence=1, thinking=1.2) as model:
        _, reply, error = await ask(model)
        await eventually(server.requests[0].closed.is_set)
    assert (error.code, error.retryable, reply.billable) == ("model_timeout", True, True)
    assert not server.requests[0].finished


@pytest.mark.parametrize(
    ("keep_alives", "thinking", "setting"),
    [(1, 600, "ANABRANCH_MODEL_SILENCE_SECONDS"), (500, 3.01, "ANABRANCH_MODEL_THINKING_SECONDS")],
)
@pytest.mark.slow
async def test_a_timeout_names_the_limit_that_was_reached(server, keep_alives, thinking, setting):
    server.script([*[KEEP_ALIVE, 0.02] * keep_alives, asyncio.Event()])
    async with model_at(server.url, silence=3, thinking=thinking) as model:
        _, _, error = await ask(model)
    assert error.setting == setting


async def test_keep_alives_never_shorten_the_wait(server):
    server.script([*[KEEP_ALIVE, 0.02] * 5, "Done."])
    async with model_at(server.url, thinking=0.01) as model:
        texts, _, error = await ask(model)
    assert (texts, error) == (["Done."], None)


async def test_a_slow_reply_is_not_silence_even_if_it_shows_nothing(server):
    server.script([Call("current_time"), 0.1] * 12)
    async with model_at(server.url, silence=1) as model:
        _, reply, error = await ask(model)
    assert (error, len(reply.tool_calls)) == (None, 12)


@pytest.mark.parametrize("after", [asyncio.Event(), Break()], ids=["stays open", "breaks"])
async def test_what_the_connection_does_after_done_does_not_matter(server, model, after):
    server.script(["a", Raw(event(STOP) + DONE), 0.05, after])
    texts, reply, error = await ask(model)
    assert (texts, reply.finish_reason, error) == (["a"], "stop", None)


@pytest.mark.parametrize("ending", [Break(), End()], ids=["dropped", "ended early"])
async def test_a_stream_that_breaks_off_is_no_answer(server, model, ending):
    server.script(["a", Call("current_time"), ending])
    _, reply, error = await ask(model)
    assert (error.code, error.retryable) == ("model_interrupted", True)
    assert (reply.finish_reason, reply.tool_calls, reply.billable) == (None, [], True)


async def test_an_error_within_a_stream_comes_after_the_text_before_it(server, model):
    server.script(Raw(event(HI) + event({"error": {"message": f"overloaded for {KEY}", "code": 503}})))
    texts, _, error = await ask(model)
    assert texts == ["Hi"]
    assert error.message == "The model's provider failed. Try again shortly. It said: overloaded for [key]"


async def test_a_refusal_is_not_retried_here_and_not_billed(server, model):
    server.script(Refuse(429, "slow down", headers={"Retry-After": "7"}))
    _, reply, error = await ask(model)
    assert (error.code, error.retry_after, reply.billable) == ("model_rate_limited", 7, False)
    assert len(server.requests) == 1


async def test_a_redirect_is_not_followed(server, model):
    server.script(Refuse(307, "moved", headers={"Location": f"{server.url}/chat/completions"}))
    assert (await ask(model))[2].code == "model_not_found"


async def test_an_endpoint_that_is_down_is_not_billed():
    async with model_at(f"http://127.0.0.1:{free_port()}/v1") as model:
        _, reply, error = await ask(model)
    assert (error.code, error.retryable, reply.billable) == ("model_unreachable", True, False)


async def test_a_body_that_is_compressed_unasked_is_read():
    async def answer(_request):
        return web.Response(body=gzip.compress(event(HI) + event(STOP)), headers={"Content-Encoding": "gzip"})

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    async with TestServer(app) as server, model_at(str(server.make_url("/"))) as model:
        assert (await ask(model))[0] == ["Hi"]


@pytest.mark.parametrize(
    ("complaint", "field", "then"),
    [
        ("library/gemma3:latest does not support tools", "tools", None),
        ('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser', "tools", None),
        ("Function tools with reasoning_effort are not supported for this model", "reasoning_effort", "none"),
        ("Unknown parameter: 'stream_options'", "stream_options", None),
    ],
)
async def test_what_is_refused_is_left_out_of_that_call_alone(server, model, complaint, field, then):
    server.script(Refuse(400, complaint), "ok", "again")

    assert [(await ask(model))[0] for _ in range(2)] == [["ok"], ["again"]]

    first, second, third = (request.body for request in server.requests)
    assert first.get(field) != then == second.get(field)
    assert third == first


async def test_a_rule_that_the_operator_set_is_kept_though_it_is_refused(server):
    server.script(Refuse(400, "m does not support tools"))
    async with model_at(server.url, tools=True) as model:
        assert not (await ask(model))[2].retryable


async def test_a_key_goes_only_to_its_own_endpoint(server, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {KEY}")
    elsewhere = f"http://127.0.0.1:{free_port()}/v1"

    async with model_at(elsewhere, base_url=server.url, headers={"api-key": "its-own"}) as model:
        await ask(model)

    headers = server.requests[0].headers
    assert (headers.get("Authorization"), headers["api-key"]) == (None, "its-own")
    assert KEY not in str(headers)


async def test_a_connection_that_times_out_was_never_made_and_is_not_billed(model, monkeypatch):
    async def time_out(*_, **__):
        raise aiohttp.ConnectionTimeoutError

    monkeypatch.setattr(aiohttp.TCPConnector, "connect", time_out)
    _, reply, error = await ask(model)
    assert (error.code, reply.billable) == ("model_unreachable", False)
