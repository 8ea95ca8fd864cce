"""Traces, from real processes to a small OTLP receiver."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from anabranch.testing.steps import Call, Refuse
from shared import tracing
from shared.errors import StartupError
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.waiting import eventually

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SECRET = "swordfish"


@asynccontextmanager
async def receiver(monkeypatch):
    """Gives the list of the spans that it has received, each with its service and its attributes."""
    spans = []

    def plain(attributes):
        return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}

    async def receive(request):
        for group in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            for span in group.scope_spans[0].spans:
                ids = {
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex(),
                }
                spans.append(
                    {"name": span.name, "all": str(span)}
                    | ids
                    | plain([*group.resource.attributes, *span.attributes])
                )
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    async with TestServer(app) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(server.make_url("")))
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
        yield spans


@pytest.mark.slow
async def test_a_turn_with_a_takeover_is_one_trace_with_no_text(settings, model, tmp_path, monkeypatch):
    stores = {"database_url": settings.database_url, "redis_url": settings.redis_url}
    model.script(
        [SECRET, Call("current_time", {"timezone": SECRET})],
        ["Lost", asyncio.Event()],
        Refuse(503, SECRET),
        "Found.",
    )
    async with (
        receiver(monkeypatch) as spans,
        Cluster(tmp_path, **stores, **stack_settings(model), lease_seconds=2) as cluster,
    ):

        def named(name):
            return [span for span in spans if span["name"] == name]

        _, doomed = await cluster.start("gateway", "worker")
        user = cluster.user()
        async with user.start(SECRET, {"traceparent": f"00-{TRACE}-{CALLER}-01"}) as turn:
            await turn.until_answer(f"{SECRET}\n\nLost")
            await eventually(lambda: named("execute_tool current_time"))
            await doomed.kill()
            await cluster.start("worker")
            await turn.finish()
        await user.request("GET", f"/v1/notes/{SECRET}.md", params={"q": SECRET})
        await eventually(
            lambda: named("invoke_agent default") and len({span["trace"] for span in spans}) == 2
        )

    (request,), (attempt,), calls = (
        named("POST /v1/turns"),
        named("invoke_agent default"),
        named("chat scripted"),
    )
    assert [span["name"][:3] for span in spans if span["trace"] != TRACE] == ["GET"]
    assert (request["parent"], request["service.name"]) == (CALLER, "anabranch-gateway")
    assert [span["parent"] for span in [*named("queue"), attempt]] == [request["id"]] * 3
    assert (attempt["anabranch.attempt"], attempt["gen_ai.conversation.id"]) == (2, turn.chat_id)
    assert [(call["parent"] == attempt["id"], call.get("error.type")) for call in calls] == [
        (False, None),
        (True, "model_unavailable"),
        (True, None),
    ]
    assert calls[2]["gen_ai.usage.input_tokens"] == model.requests[3].usage["prompt_tokens"]
    assert named("execute_tool current_time")[0]["parent"] == calls[0]["parent"]
    assert SECRET not in str(spans)


@asynccontextmanager
async def capturing_text(monkeypatch):
    """Exports this process's spans, with their text. The list is whole once the block has ended."""
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "both")
    async with receiver(monkeypatch) as spans:
        exporting = tracing.exporting("unused")
        exporting.__enter__()
        try:
            yield spans
        finally:
            # It waits for the receiver, which runs on this event loop.
            await asyncio.to_thread(exporting.__exit__, None, None, None)


async def test_a_long_chat_keeps_its_system_prompt_in_the_trace(user, model, monkeypatch):
    chat = await user.post("/v1/chats", system="Be brief.")
    for number in range(11):
        await user.ask(f"Question {number}", chat_id=chat["id"])
    async with capturing_text(monkeypatch) as spans:
        await user.ask("The last", chat_id=chat["id"])

    (call,) = [span for span in spans if span["name"] == "chat scripted"]
    system, *others = json.loads(call["gen_ai.input.messages"])
    assert system["role"] == "system" and "Be brief." in system["parts"][0]["content"]
    assert (len(others), others[-1]["parts"][0]["content"]) == (20, "The last")


async def test_cache_tokens_have_the_names_of_the_conventions(user, model, monkeypatch):
    async with capturing_text(monkeypatch) as spans:
        await user.ask("Hi")

    (call,) = [span for span in spans if span["name"] == "chat scripted"]
    assert {name for name in call if name.startswith("gen_ai.usage.cache")} == {
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
    }


async def test_text_is_exported_once_the_operator_asks(user, model, monkeypatch):
    async with capturing_text(monkeypatch) as spans:
        await user.ask(SECRET)

    (call,) = [span for span in spans if span["name"] == "chat scripted"]
    assert json.loads(call["gen_ai.input.messages"])[-1]["parts"] == [{"type": "text", "content": SECRET}]
    assert f"echo: {SECRET}" in call["gen_ai.output.messages"]


def test_a_protocol_that_we_do_not_speak_stops_the_start(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(StartupError, match="http/protobuf"), tracing.exporting("service"):
        pass


def test_with_no_endpoint_the_sdk_is_not_imported(tmp_path):
    program = """
import sys, agent_worker.app
from shared import tracing
with tracing.exporting("service"), tracing.span("work") as span:
    print(span.is_recording(), tracing.traceparent(), "opentelemetry.sdk" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env={}, text=True)
    assert printed.split() == ["False", "None", "False"]
