"""The routes for health and metrics that all three services have.

Each service answers these on its own port.

- `/healthz` is 200 while the process runs. Use it for liveness.
- `/readyz` reports each check by name as `ok`, `down` or `full`. It is 503 while the service drains, while
  Postgres cannot write, with less than 32 MiB free in `ANABRANCH_DATA_DIR` (the check `disk`), and on an
  indexer without its vector store. Turns run without Redis or the indexer, so their outage leaves it 200.
- `/metrics` is Prometheus text, for the bearer token `ANABRANCH_METRICS_TOKEN`.
"""

import asyncio
import hmac
import shutil
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import SecretStr
from starlette.exceptions import HTTPException

from shared import metrics
from shared.errors import ApiError, Full, NotFound, Unauthorized, Unavailable
from shared.service.requests import RequestLog, render_error
from shared.settings import Settings

log = structlog.get_logger()

_LEAST_FREE_BYTES = 32 * 2**20

Hook = Callable[[], Awaitable[None]]


class Service(FastAPI):
    """An app with `/healthz`, `/readyz` and `/metrics`. Its lifespan sets `needs`, `uses` and `drain`."""

    def __init__(self, settings: Settings, **options: Any) -> None:
        options = {"openapi_url": None, "redoc_url": None, "redirect_slashes": False} | options
        # FastAPI would look for a tracer at each request, and give any that it found paths and queries.
        no_telemetry: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False}
        super().__init__(version=version("anabranch"), telemetry=no_telemetry, **options)
        self.settings = settings
        # These checks raise `Unavailable`. `/readyz` reports all, and is 503 if one in `needs` fails.
        self.needs: dict[str, Hook] = {}
        self.uses: dict[str, Hook] = {}
        # This is awaited at shutdown, while the port is still open.
        self.drain: Hook | None = None
        self.draining = False

        self.add_middleware(RequestLog)
        for kind in (ApiError, RequestValidationError, HTTPException):
            self.add_exception_handler(kind, render_error)
        self.add_api_route("/healthz", self._alive, name="health", tags=["health"])
        self.add_api_route("/readyz", self._ready, name="readiness", tags=["health"])
        self.add_api_route("/metrics", self._metrics, include_in_schema=False)

    async def _alive(self) -> dict[str, str]:
        return {"status": "ok"}

    async def _ready(self) -> JSONResponse:
        states = await self._states()
        down = any(state != "ok" for name, state in states.items() if name not in self.uses)
        status = "draining" if self.draining else "unavailable" if down else "ok"
        return JSONResponse({"status": status, "checks": states}, 200 if status == "ok" else 503)

    async def _metrics(self, request: Request) -> Response:
        if self.settings.metrics_token is None:
            raise NotFound("route until ANABRANCH_METRICS_TOKEN is set")
        require_token(request, self.settings.metrics_token, "ANABRANCH_METRICS_TOKEN")
        metrics.TASKS.set(len(asyncio.all_tasks()))
        for name, state in (await self._states()).items():
            metrics.DEPENDENCY_UP.labels(name).set(state == "ok")
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    async def _states(self) -> dict[str, str]:
        checks = self.needs | self.uses
        states = dict(zip(checks, await asyncio.gather(*map(_state, checks.values())), strict=True))
        if await asyncio.to_thread(_is_full, self.settings.data_dir):
            states["disk"] = "full"
        return states


def bearer_token(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def require_token(request: Request, expected: SecretStr, setting: str) -> None:
    if not hmac.compare_digest(bearer_token(request).encode(), expected.get_secret_value().encode()):
        raise Unauthorized("unauthorized", f"Send the value of {setting} as a bearer token.")


def _is_full(folder: Path | None) -> bool:
    if folder is None or not folder.expanduser().exists():
        return False
    return shutil.disk_usage(folder.expanduser()).free < _LEAST_FREE_BYTES


async def _state(check: Hook) -> str:
    try:
        await check()
    except Full:
        return "full"
    except Unavailable:
        return "down"
    except Exception:
        # A changed password, for example, is no outage but makes the store just as useless.
        log.exception("check_failed", check=check.__qualname__)
        return "down"
    return "ok"
