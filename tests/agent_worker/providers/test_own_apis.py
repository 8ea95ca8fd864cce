"""The Responses and Messages APIs, against a server that judges each request by the SDK's own types."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from uuid import uuid4

import pytest

from agent_worker.providers.catalogue import open_models
from agent_worker.providers.model import ModelError, Reply
from agent_worker.tools.current_time import current_time
from anabranch.local.ports import free_port
from anabranch.testing.steps import Break, Call, End, Finish, Raw, Refuse, Think
from shared.chats import Attachment, Message, Reasoning, Text, ToolCall, ToolResult, Usage
from shared.events import AnswerDelta
from shared.model_requests.request import Request
from shared.settings import Settings
from tests.agent_worker.providers.scripted_apis import (
    FRESH,
    OUTPUT,
    READ,
    THINKING,
    WRITTEN,
    MessageCreateParamsStreaming,
    Redacted,
    ScriptedApis,
)
from tests.agent_worker.providers.sdk_types import fault_in

KEY = "sk-0123456789abcdef"
SYSTEM, QUESTION = Message.of("system", "Be brief."), Message.of("user", "What time is it?")
PROMPT = FRESH + READ + WRITTEN
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
THINKING_ON = {"thinking": {"type": "enabled", "budget_tokens": 2000}}

both = pytest.mark.parametrize("api", ["responses", "anthropic"])


@pytest.fixture
async def server():
    async with ScriptedApis() as server:
        yield server


@asynccontextmanager
async def model_at(url, api, silence=20, **fields):
    model = {"base_url": url, "api": api, "api_key": KEY} | fields
    async with open_models(Settings(models={"m": model}, model_silence_seconds=silence)) as models:
        yield models["m"]


@dataclass
class Asked:
    message: Message
    reply: Reply
    error: ModelError | None


async def ask(model, *history, tools=(current_time,), **request):
    reply, error, parts = Reply(), None, []
    try:
        async for delta in model.stream(Request([SYSTEM, QUESTION, *history], tools, **request), reply):
            parts.append((Text if isinstance(delta, AnswerDelta) else Reasoning)(delta.text))
    except ModelError as failure:
        error = failure
    stored = json.loads(json.dumps(reply.provider_state, sort_keys=True))
    return Asked(Message("assistant", [*parts, *reply.tool_calls], provider_state=stored), reply, error)


async def play(server, api, steps, *history, settings=None, **request):
    server.script(steps)
    async with model_at(server.url, api, **settings or {}) as model:
        return await ask(model, *history, **request)


def results_of(message):
    return [Message("tool", [ToolResult("noon", call_id=call.id)]) for call in message.calls]


def kinds_sent(body):
    items = body.get("input") or [block for each in body["messages"] for block in each["content"]]
    return [item.get("type", "text") for item in items]


def test_the_judge_refuses_what_the_sdk_does_not_name():
    body = {"model": "m", "stream": True, "max_tokens": 1, "messages": [{"role": "user", "content": "q"}]}
    assert fault_in(body, MessageCreateParamsStreaming) is None
    for wrong in (
        {"top_a": 1},
        {"max_tokens": "1"},
        {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
    ):
        assert fault_in(body | wrong, MessageCreateParamsStreaming)


@both
async def test_a_call_is_sent_alike_whatever_order_its_keys_were_stored_in(server, api):
    for arguments in ({"bb": {"y": 1, "x": 2}, "c": 3}, {"c": 3, "bb": {"x": 2, "y": 1}}):
        said = Message("assistant", [ToolCall("c1", "current_time", arguments)])
        await play(server, api, ["Noon."], said, *results_of(said))
    before, after = map(json.dumps, server.bodies)
    assert before == after


@both
async def test_a_reply_arrives_whole(server, api):
    steps = [Think("first"), Think("second"), "One \ud83d\ude00 go", Call("current_time", {"a": 1}, id="c1")]
    asked = await play(server, api, steps)

    assert (asked.message.reasoning, asked.message.text) == ("first\n\nsecond", "One 😀 go")
    assert asked.reply.tool_calls == [ToolCall("c1", "current_time", {"a": 1})]
    assert (asked.error, asked.reply.finish_reason) == (None, "tool_calls")
    assert asked.reply.usage == Usage(PROMPT, OUTPUT, PROMPT + OUTPUT, READ, WRITTEN, THINKING)
    assert server.headers[0].getall("Authorization") == [f"Bearer {KEY}"]


@pytest.mark.parametrize(
    ("api", "kinds"),
    [
        ("responses", "reasoning message reasoning function_call function_call function_call_output"),
        ("anthropic", "thinking text redacted_thinking tool_use tool_use tool_result"),
    ],
)
async def test_reasoning_goes_back_sealed_and_in_its_order(server, api, kinds):
    first = await play(server, api, [Think("hm"), "Wait.", Redacted(), Call("a", id="x"), Call("b", id="x")])
    second = await play(server, api, "Noon.", first.message, *results_of(first.message))

    assert (second.message.text, server.refused) == ("Noon.", [])
    assert kinds_sent(server.bodies[1])[-7:-1] == kinds.split()


@both
@pytest.mark.parametrize("change", ["another model", "edited", "calls dropped"])
async def test_reasoning_stays_behind_where_it_would_not_fit(server, api, change):
    said = (await play(server, api, [Think("hm"), "Wait.", Call("a")])).message
    said.parts = {"edited": [Text("Edited."), *said.calls], "calls dropped": [Text("Wait.")]}.get(
        change, said.parts
    )
    settings = {"id": "other"} if change == "another model" else {}

    await play(server, api, "ok", said, *results_of(said), settings=settings)

    assert not server.refused
    assert said.text in json.dumps(server.bodies[1])
    assert not {"reasoning", "thinking"} & set(kinds_sent(server.bodies[1]))


@both
async def test_a_seal_that_is_refused_is_left_out_from_then_on(server, api):
    first = (await play(server, api, [Think("old"), "One."])).message
    server.secret = "second"
    second = (await play(server, api, [Think("new"), "Two."], first, QUESTION)).message
    third = (await play(server, api, "Three.", first, QUESTION, second, QUESTION)).message

    assert (second.text, third.text, len(server.refused)) == ("Two.", "Three.", 1)
    sent = json.dumps(server.bodies[-1])
    assert ('"old"' in sent, '"new"' in sent) == (False, True)


@both
async def test_any_history_is_taken(server, api):
    image = Attachment(uuid4(), media_type="image/png", data=b"png")
    calls = Message(
        "assistant", [Text(" "), ToolCall("functions.f:0", "made up!", {}), ToolCall("b", "f", {})]
    )
    again = Message("assistant", [ToolCall("b", "f", {})])
    history = [
        Message.of("assistant", ""),
        calls,
        results_of(calls)[1],
        again,
        Message("user", [Text("?"), image]),
    ]
    params = {
        "temperature": 1.5,
        "top_p": 0.5,
        "frequency_penalty": 1,
        "presence_penalty": 1,
        "max_tokens": 99,
    }

    for request in ({}, {"tools": ()}, {"may_call_tools": False}):
        await play(server, api, "ok", *history, params=params, **request)

    assert not server.refused
    assert all(image.base64() in json.dumps(body) for body in server.bodies)
    assert [body.get("max_tokens") or body["max_output_tokens"] for body in server.bodies] == [99] * 3
    assert ["none" in str(body.get("tool_choice")) for body in server.bodies] == [False, False, True]


async def test_an_output_schema_joins_the_operators_own_fields(server):
    await play(
        server,
        "responses",
        "{}",
        settings={"extra_body": {"text": {"verbosity": "low"}}},
        output_schema=SCHEMA,
    )
    effort = {"extra_body": {"output_config": {"effort": "low"}}}
    await play(server, "anthropic", "{}", settings=effort, output_schema=SCHEMA)

    text, config = server.bodies[0]["text"], server.bodies[1]["output_config"]
    assert (text["verbosity"], text["format"]["schema"], config["effort"]) == ("low", SCHEMA, "low")
    assert config["format"]["schema"]["properties"] == {
        "n": {"type": "integer", "description": "{minimum: 1}"}
    }
    assert not server.refused


@pytest.mark.parametrize("inner", [{"type": "object"}, SCHEMA | {"additionalProperties": True}, {}, True])
async def test_claude_is_not_held_to_a_schema_that_would_lose_its_meaning(server, inner):
    await play(server, "anthropic", "{}", output_schema={"type": "object", "properties": {"inner": inner}})
    assert "output_config" not in server.bodies[0]


@both
async def test_a_schema_that_the_provider_refuses_is_left_to_the_prompt(server, api):
    server.script(Refuse(400, "Invalid schema: recursion is not supported"))
    asked = await play(server, api, '{"n": 1}', output_schema=SCHEMA)
    assert asked.message.text == '{"n": 1}'
    assert ['"json_schema"' in json.dumps(body) for body in server.bodies] == [True, False]


async def test_claudes_cache_is_marked_after_the_prompt_and_the_last_two_requests(server):
    answer, hour = Message.of("assistant", "a"), {"type": "ephemeral", "ttl": "1h"}
    history = [answer, QUESTION, answer, QUESTION]
    await play(server, "anthropic", "ok", *history, settings={"extra_body": {"cache_control": hour}})
    await play(server, "anthropic", "ok", *history, settings={"extra_body": {"cache_control": False}})
    await play(server, "anthropic", "ok", tools=())

    marks = [
        [
            blocks[-1].get("cache_control")
            for blocks in (body["system"], *(m["content"] for m in body["messages"]))
        ]
        for body in server.bodies
    ]
    assert marks == [[hour, None, None, hour, None, hour], [None] * 6, [{"type": "ephemeral"}, None]]
    assert not server.refused


async def test_a_thinking_budget_is_left_out_where_claude_would_refuse_it(server):
    settings = {"extra_body": THINKING_ON}
    own = (await play(server, "anthropic", [Think("hm"), Call("a")], settings=settings)).message
    foreign = Message("assistant", own.parts)
    await play(server, "anthropic", "ok", own, *results_of(own), settings=settings)
    await play(server, "anthropic", "ok", Message.of("assistant", "a"), QUESTION, settings=settings)
    await play(server, "anthropic", "ok", foreign, *results_of(foreign), settings=settings)
    await play(server, "anthropic", "ok", settings=settings, params={"max_tokens": 500})

    assert ["thinking" in body for body in server.bodies] == [True, True, True, False, False]
    assert server.bodies[0]["max_tokens"] == 16_000 + 2000


@both
@pytest.mark.parametrize("ending", [Break(), End()], ids=["dropped", "ended early"])
async def test_a_stream_that_is_cut_is_no_answer(server, api, ending):
    asked = await play(server, api, [Think("hm"), "Half", Call("a"), 0.02, ending])
    assert (asked.error.code, asked.error.retryable, asked.message.text) == (
        "model_interrupted",
        True,
        "Half",
    )
    assert (asked.reply.tool_calls, asked.reply.provider_state, asked.reply.billable) == ([], None, True)


async def test_claudes_prompt_is_counted_though_its_reply_is_cut(server):
    usage = (await play(server, "anthropic", ["word " * 80, End()])).reply.usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.estimated) == (PROMPT, READ, True)
    assert 90 < usage.completion_tokens < 110


@both
async def test_keep_alives_do_not_hide_a_stream_that_has_stalled(server, api):
    pings = [Raw(b'event: ping\ndata: {"type": "ping"}\n\n'), 0.02] * 500
    # The scripted item has ended, after which a model may think again, so more of its text is sent raw.
    more = [Raw(b'data: {"type": "response.output_text.delta", "delta": " way"}\n\n')] * (api == "responses")
    asked = await play(server, api, ["Half", *more, *pings], settings={"silence": 0.3})
    assert (asked.error.code, asked.error.retryable) == ("model_timeout", True)


@both
async def test_a_model_that_thinks_behind_pings_is_waited_for(server, api):
    pings = [Raw(b'event: ping\ndata: {"type": "ping"}\n\n'), 0.05] * 24
    asked = await play(server, api, ["Let me see. ", Redacted(), *pings, "Noon."], settings={"silence": 1})
    assert (asked.error, asked.message.text) == (None, "Let me see. Noon.")


@pytest.mark.parametrize(("api", "reason"), [("responses", "max_output_tokens"), ("anthropic", "max_tokens")])
async def test_a_call_that_the_ceiling_cuts_short_is_not_run(server, api, reason):
    reply = (
        await play(server, api, [Call("a", id="whole"), Call("b", '{"x": "a', id="cut"), Finish(reason)])
    ).reply
    assert (reply.finish_reason, list(reply.broken_calls)) == ("length", ["cut"])


@pytest.mark.parametrize(("api", "reason"), [("responses", "content_filter"), ("anthropic", "refusal")])
async def test_a_reply_that_is_filtered_runs_no_call(server, api, reason):
    reply = (await play(server, api, ["Well", Call("a"), Finish(reason)])).reply
    assert (reply.finish_reason, reply.tool_calls) == ("content_filter", [])


@pytest.mark.parametrize(
    ("api", "steps", "code", "retryable"),
    [
        ("anthropic", Refuse(529, "Overloaded", "overloaded_error"), "model_unavailable", True),
        ("anthropic", ["a", Refuse(0, "Overloaded", "overloaded_error")], "model_unavailable", True),
        ("anthropic", [Refuse(0, "Slow down", "rate_limit_error")], "model_rate_limited", True),
        ("anthropic", [Refuse(0, "No", "invalid_request_error")], "model_refused", False),
        ("anthropic", Refuse(400, "prompt is too long: 9 tokens > 8 maximum"), "context_too_long", False),
        ("anthropic", Refuse(400, "Your credit balance is too low"), "model_quota", False),
        ("anthropic", Refuse(401, f"invalid key {KEY}"), "model_auth", False),
        ("anthropic", Refuse(307, "moved", headers={"Location": "/v1/messages"}), "model_not_found", False),
        ("anthropic", [Finish("refusal")], "model_refused", False),
        ("anthropic", ["a", Finish("pause_turn")], "model_interrupted", True),
        ("anthropic", [Call("a"), Finish("schema_enforcement_failed")], "model_interrupted", True),
        ("anthropic", [Raw(b'data: {"type": "message_delta", "delta": 1}\n\n')], "model_bad_reply", True),
        ("responses", Refuse(503, "Overloaded"), "model_unavailable", True),
        ("responses", ["a", Refuse(0, f"Sorry, {KEY}", "server_error")], "model_unavailable", True),
        ("responses", [Refuse(0, "Slow down", "rate_limit_exceeded")], "model_rate_limited", True),
        ("responses", [Refuse(0, "Flagged", "invalid_prompt")], "model_refused", False),
        ("responses", [Raw(b'data: {"type":"error","code":"insufficient_quota"}\n\n')], "model_quota", False),
        ("responses", Refuse(400, "Too much", "context_length_exceeded"), "context_too_long", False),
        ("responses", [Finish("content_filter")], "model_refused", False),
        ("responses", ["a", Finish("steered")], "model_interrupted", True),
    ],
)
async def test_a_failure_gets_its_code(server, api, steps, code, retryable):
    error = (await play(server, api, steps)).error
    assert (error.code, error.retryable, len(server.bodies)) == (code, retryable, 1)
    assert KEY not in error.message


@both
async def test_a_request_that_is_not_taken_is_not_billed(server, api):
    limited = await play(server, api, Refuse(429, "Slow down", headers={"Retry-After": "7"}))
    async with model_at(f"http://127.0.0.1:{free_port()}/v1", api) as model:
        unsent = await ask(model)
    assert (limited.error.retry_after, limited.reply.billable) == (7, False)
    assert (unsent.error.code, unsent.reply.billable) == ("model_unreachable", False)


async def test_anthropics_variables_do_not_reach_another_endpoint(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Key: {KEY}")
    asked = await play(server, "anthropic", "ok", settings={"api_key": None})
    assert (asked.message.text, "anthropic-version" in server.headers[0]) == ("ok", True)
    assert KEY not in str(server.headers[0])
    assert "Authorization" not in server.headers[0]


@pytest.mark.parametrize(
    ("model", "api"),
    [
        ({}, "responses"),
        ({"extra_body": {"service_tier": "flex", "reasoning": {"effort": "low"}}}, "responses"),
        ({"extra_body": {"reasoning_effort": "low"}}, "responses"),
        ({"max_tokens_field": "max_tokens"}, "responses"),
        ({"api": "chat"}, "chat"),
        ({"base_url": "https://api.anthropic.com/v1/", "extra_body": THINKING_ON}, "anthropic"),
        ({"base_url": "https://api.anthropic.com/v1", "extra_body": {"stop": ["x"]}}, "anthropic"),
        ({"base_url": "https://api.anthropic.com/v1", "api": "chat"}, "chat"),
        ({"base_url": "https://example.openai.azure.com/openai/v1"}, "chat"),
        ({"base_url": "https://example.openai.azure.com/openai/v1", "id": "gpt-5.6"}, "responses"),
        ({"base_url": "https://example.services.ai.azure.com/openai/v1", "id": "gpt-6-astra"}, "responses"),
        ({"base_url": "https://example.services.ai.azure.com/openai/v1", "id": "gpt-oss-120b"}, "chat"),
        ({"base_url": "https://eu.api.openai.com/v1"}, "responses"),
        ({"base_url": "https://example.com/v1", "provider": "openai"}, "chat"),
    ],
)
def test_the_api_is_told_from_the_endpoint(model, api):
    assert Settings(models={"m": model}).model_catalogue()["m"].api == api


def test_a_worker_imports_no_sdk_before_a_model_needs_it():
    program = "import sys, agent_worker.app; print({'openai', 'anthropic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
