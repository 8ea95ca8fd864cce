"""OpenTelemetry tracing. With no endpoint set, the SDK is not imported and spans cost almost nothing.

A turn is one trace, also across a wait or a takeover. It lies under the caller's `traceparent` header if
there is one, and by default a caller whose header says "not sampled" gets no trace.

- Each request to a gateway or an indexer has a span such as `POST /v1/turns`, with `http.request.method`,
  `http.route`, `http.response.status_code` and `anabranch.request_id`.
- `queue` is each wait for a worker, with `anabranch.turn_id` and `anabranch.attempt`.
- `invoke_agent AGENT` is each attempt, with those two, `gen_ai.agent.name`, and the chat's id as
  `gen_ai.conversation.id`.
- `chat MODEL` is each model call, retries and summaries included. It has `gen_ai.provider.name`,
  `gen_ai.request.*`, `gen_ai.usage.*`, `gen_ai.response.finish_reasons`,
  `gen_ai.response.time_to_first_chunk`, `server.address`, `anabranch.model`, `anabranch.purpose` and
  `anabranch.round`.
- `execute_tool TOOL` is each tool call, with `gen_ai.tool.name` and `gen_ai.tool.call.id`.

A span that failed has the error's code as `error.type`. A worker that is killed loses the spans that were
open or not yet sent, so its finished calls show with a missing parent.

`OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true` adds `gen_ai.input.messages` (the system prompt and
the last 20 other messages), `gen_ai.output.messages` and `gen_ai.tool.call.arguments`. Each text is cut at 8
KiB.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version

# The API alone, which FastAPI imports in any case.
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from shared.environment import environment
from shared.errors import StartupError

Attributes = Mapping[str, AttributeValue | None]

_NO_SPAN = nullcontext(INVALID_SPAN)
_W3C = TraceContextTextMapPropagator()
_tracer: Tracer | None = None


@contextmanager
def exporting(service: str) -> Iterator[None]:
    """Exports this process's spans for the length of the block, if the environment names an endpoint."""
    global _tracer
    variables = {name: value for name, value in environment().items() if name.startswith("OTEL_")}

    def option(name: str) -> str | None:
        return variables.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or variables.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    if not option("ENDPOINT") or variables.get("OTEL_TRACES_EXPORTER") == "none":
        yield
        return
    if option("PROTOCOL") not in (None, "http/protobuf"):
        raise StartupError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, whose port is usually 4318.")
    # The SDK does not read `.env`.
    os.environ.update({"OTEL_SERVICE_NAME": service} | variables)

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # It is not made the global provider, or libraries would export paths, queries and errors' texts.
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _tracer = provider.get_tracer("anabranch", version("anabranch"))
    try:
        yield
    finally:
        _tracer = None
        provider.shutdown()


def span(
    name: str, kind: SpanKind = SpanKind.INTERNAL, *, parent: str | None = None, since_ns: int | None = None
) -> AbstractContextManager[Span]:
    """Opens a span under the current one, or under the `traceparent` in `parent`. "" starts a new trace."""
    return _NO_SPAN if _tracer is None else _recorded(_tracer, name, kind, parent, since_ns)


def describe(span: Span, attributes: Attributes) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})


def mark_failed(span: Span, code: str) -> None:
    """Marks the span as failed with an error code. The message is left out, since it may quote a user."""
    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR)


def traceparent() -> str | None:
    """Returns the W3C `traceparent` header of the current span, or None if tracing is off."""
    headers: dict[str, str] = {}
    if _tracer:
        _W3C.inject(headers)
    return headers.get("traceparent")


@contextmanager
def _recorded(
    tracer: Tracer, name: str, kind: SpanKind, parent: str | None, since_ns: int | None
) -> Iterator[Span]:
    context = None if parent is None else _W3C.extract({"traceparent": parent})
    with tracer.start_as_current_span(
        name, context, kind, start_time=since_ns, record_exception=False, set_status_on_exception=False
    ) as opened:
        try:
            yield opened
        except Exception as error:
            mark_failed(opened, str(getattr(error, "code", type(error).__name__)))
            raise
