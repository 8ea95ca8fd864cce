"""Builds requests and reads responses. Nothing here does I/O, so the sync and async clients share it."""

import json
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import UUID

import httpx
from pydantic import BaseModel, ValidationError

from anabranch_client._base import OMIT
from anabranch_client._uploads import AsyncContent, for_httpx
from anabranch_client.errors import AnabranchError, ApiError, Unreachable

M = TypeVar("M", bound=BaseModel)

_OUTAGE_STATUSES = (502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


@dataclass(frozen=True)
class Request:
    """A call to the API. None in `query` or `headers`, and OMIT in `body`, are not sent."""

    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, Any] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None
    content: AsyncContent | None = None
    # Whether a second try has the effect and the reply that the first would have had.
    repeatable: bool = False
    # How much longer than usual the gateway may take to reply.
    wait: float = 0

    def build(self, http: httpx.Client | httpx.AsyncClient, token: str) -> httpx.Request:
        content, headers = for_httpx(self.content, is_async=isinstance(http, httpx.AsyncClient))
        headers |= {name: str(value) for name, value in self.headers.items() if value is not None}
        headers["Authorization"] = f"Bearer {token}"
        if self.body is not None:
            given = {name: value for name, value in self.body.items() if value is not OMIT}
            content = json.dumps(given, default=_plain, allow_nan=False)
            headers["Content-Type"] = "application/json"
        query = {name: self._in_query(value) for name, value in self.query.items() if value is not None}
        usual = http.timeout
        read = usual.read and usual.read + self.wait
        timeout = httpx.Timeout(connect=usual.connect, read=read, write=usual.write, pool=usual.pool)
        return http.build_request(
            self.method,
            self.path,
            params=query or None,
            headers=httpx.Headers(headers, encoding="utf-8"),
            content=content,
            timeout=timeout,
        )

    def may_retry(self, error: AnabranchError) -> bool:
        """Whether the request can be sent again after this error, without doing anything twice."""
        if isinstance(error.__cause__, _NEVER_SENT):
            return True
        is_conditional = any(self.headers.get(name) is not None for name in ("if-match", "if-none-match"))
        can_reread = isinstance(self.content, str | bytes | Path | None)
        return self.repeatable and can_reread and not is_conditional and is_outage(error)

    def _in_query(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and not value and self.method == "PUT":
            # An empty list would send nothing, which keeps what is stored. An empty value removes it.
            return ""
        return value if isinstance(value, str | int | float) else _plain(value)


class Backoff:
    """Paces the retries during one outage, and gives up `seconds` after its first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._end: float | None = None
        self._pause = _FIRST_PAUSE_SECONDS

    def pause_after(self, error: AnabranchError) -> float:
        """Returns the seconds to pause before the next try, or raises the error if the time is up."""
        now = time.monotonic()
        self._end = self._end or now + self._seconds
        if now >= self._end:
            raise error
        # The jitter keeps the clients of a restarted gateway from all returning at once.
        pause = self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        asked = error.retry_after if isinstance(error, ApiError) else None
        return min(max(pause, asked or 0), self._end - now)


def gateway_url(text: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return text.rstrip("/").removesuffix("/v1")
    raise ValueError("`url` must be a gateway's address, such as http://127.0.0.1:8000.")


def segment(value: object, *, slashes: bool = False) -> str:
    """Escapes a value for a URL's path, so that it cannot lead to another route."""
    if isinstance(value, BaseModel):
        raise TypeError(f"Give the id of the {type(value).__name__}, not the object.")
    if not (text := quote(str(value), safe="/" if slashes else "")):
        raise ValueError("An id, a name or a path must not be empty.")
    # httpx would resolve these against the rest of the path.
    return "/".join(part.replace(".", "%2E") if part in (".", "..") else part for part in text.split("/"))


def is_outage(error: AnabranchError) -> bool:
    return isinstance(error, Unreachable) or (
        isinstance(error, ApiError) and error.status in _OUTAGE_STATUSES
    )


def refusal(response: httpx.Response) -> ApiError:
    """Returns the error for a response that is not a success."""
    header = response.headers.get("Retry-After", "")
    try:
        return ApiError(
            response.status_code, response.json()["error"], float(header) if header.isdecimal() else None
        )
    except (ValueError, LookupError, TypeError):
        # A proxy's page, or not a gateway at all.
        return bad_response(response, f"answered {response.status_code} {response.reason_phrase}.")


def bad_response(response: httpx.Response, what: str) -> ApiError:
    message = f"{response.url.netloc.decode()} {what}"
    return ApiError(response.status_code, {"code": "bad_response", "message": message})


def json_of(response: httpx.Response, data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise bad_response(response, "did not answer in JSON. Is it an Anabranch gateway?") from error


def parse(response: httpx.Response, value: Any, model: type[M]) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise bad_response(
            response, f"did not answer with a {model.__name__} as this client knows it."
        ) from error


def _plain(value: Any) -> Any:
    """Converts a value that JSON has no type for."""
    match value:
        case UUID():
            return str(value)
        case datetime():
            return value.isoformat()
        case Mapping():
            return dict(value)
        case list() | tuple() | set() | frozenset():
            return list(value)
        case BaseModel():
            return value.model_dump(mode="json")
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")
