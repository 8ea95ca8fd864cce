"""Gives every request an id, a log line and a span, and every error the same shape."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import structlog
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shared import metrics, tracing
from shared.errors import ApiError, Invalid, NotFound, Unauthorized, Unavailable

log = structlog.get_logger()

_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
_UNLOGGED = {"/healthz", "/readyz", "/metrics", "/internal/ready"}
_RESPONSE_STARTS = {"http.response.start", "websocket.http.response.start", "websocket.accept"}
# A service passes these on to the next, so that one turn can be followed through the logs.
_TRACED = {"request_id": b"x-request-id", "turn_id": b"x-turn-id", "chat_id": b"x-chat-id"}


@dataclass
class ErrorDetail:
    code: str
    message: str
    setting: str | None = None
    """For the operator: the name of the setting behind the error. It is left out if there is none."""


@dataclass
class ErrorBody:
    error: ErrorDetail


def trace_headers() -> dict[str, str]:
    known = structlog.contextvars.get_contextvars()
    headers = {header.decode(): str(known[name]) for name, header in _TRACED.items() if known.get(name)}
    return headers | {"traceparent": parent} if (parent := tracing.traceparent()) else headers


class RequestLog:
    """Middleware that logs, counts and traces each request, and answers an unexpected exception with 500."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if scope["path"] in _UNLOGGED:
            await self._serve(scope, receive, send, headers, INVALID_SPAN)
            return
        parent = headers.get(b"traceparent", b"").decode("latin-1")
        with tracing.span("HTTP", SpanKind.SERVER, parent=parent) as span:
            await self._serve(scope, receive, send, headers, span)

    async def _serve(
        self, scope: Scope, receive: Receive, send: Send, headers: dict[bytes, bytes], span: Span
    ) -> None:
        ids = {
            name: headers[header].decode()
            for name, header in _TRACED.items()
            if header in headers and _REQUEST_ID.fullmatch(headers[header])
        }
        # The id is no secret, so it need not cost a system call.
        request_id = ids.setdefault("request_id", random.randbytes(8).hex())
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(**ids)
        started, status = time.monotonic(), 0

        # A plain function, since a coroutine would cost more for each write of a stream.
        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] in _RESPONSE_STARTS:
                status = message.get("status", HTTPStatus.SWITCHING_PROTOCOLS.value)
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except asyncio.CancelledError:
            # A shutdown has stopped waiting for it. uvicorn would answer 500, which no client repeats.
            if not status:
                response = await render_error(HTTPConnection(scope), Unavailable("This server"))
                await response(scope, receive, send_with_id)
            raise
        except Exception:
            if status:
                raise
            log.exception("request_failed")
            text = f"Something went wrong on our side. The logs have it under request {request_id}."
            await _error(500, "internal_error", text)(scope, receive, send_with_id)
        finally:
            # The route's pattern, since a path or a query can hold a note's name, a search or a token.
            route = getattr(scope.get("route"), "path", "other")
            method = scope.get("method", "GET")
            if route not in _UNLOGGED:
                metrics.REQUESTS.labels(route, status).inc()
                elapsed_ms = round((time.monotonic() - started) * 1000)
                log.info("request", method=method, route=route, status=status, ms=elapsed_ms)
            if span.is_recording():
                _describe_request(span, method, route, status, request_id)


def _describe_request(span: Span, method: str, route: str, status: int, request_id: str) -> None:
    span.update_name(f"{method} {route}")
    http = {"http.request.method": method, "http.route": route, "http.response.status_code": status or None}
    tracing.describe(span, http | {"anabranch.request_id": request_id})
    if status >= 500:
        tracing.mark_failed(span, str(status))


async def render_error(_request: HTTPConnection, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        text = f"{status.phrase}. The routes are listed at /openapi.json."
        return _error(status, status.name.lower(), text, error.headers)
    if isinstance(error, RequestValidationError):
        problems = error.errors()[:5]
        bad_id = any(problem["loc"][0] == "path" for problem in problems)
        error = NotFound("id") if bad_id else Invalid("invalid_request", "; ".join(map(_describe, problems)))
    assert isinstance(error, ApiError)
    metrics.REFUSALS.labels(error.code).inc()
    headers = {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    if isinstance(error, Unauthorized):
        headers["WWW-Authenticate"] = "Bearer"
    return _error(error.status, error.code, error.message, headers, **error.details)


def _describe(problem: Any) -> str:
    """Formats a pydantic validation error as the field's name, less `body` or `query`, and the problem."""
    field = ".".join(map(str, problem["loc"][1:] or problem["loc"]))
    return f"`{field[:200]}`: {problem['msg'].removeprefix('Value error, ')}"


def _error(status: int, code: str, message: str, headers: Any = None, **details: Any) -> JSONResponse:
    return JSONResponse({"error": {"code": code, "message": message, **details}}, status, headers)
