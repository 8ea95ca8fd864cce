"""Keeps an OpenAPI server's document loaded, and calls its operations."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import Any

import httpx
import structlog

from agent_worker.tools.openapi.document import Operation, read_document
from agent_worker.tools.openapi.references import Unusable
from agent_worker.tools.openapi.requests import BadArguments, Endpoint, build_request, is_json
from agent_worker.tools.schema import name_for_providers
from agent_worker.tools.tool import Effect, Tool, ToolContext, ToolResult
from shared.background import in_background
from shared.errors import StartupError
from shared.http import NO_ANSWER, Transport
from shared.settings import Settings
from shared.settings.credentials import keys_among, reveal_headers, without_keys
from shared.settings.tool_servers import OpenApiSettings
from shared.text import cut

log = structlog.get_logger()

_LOAD_SECONDS = 10
_RETRY_SECONDS = 2
_MAX_ERROR_BYTES = 4000
_HEADERS = {"accept": "application/json, */*;q=0.5", "accept-encoding": "identity", "user-agent": "anabranch"}
_TEXTUAL = ("xml", "yaml", "ndjson", "jsonl")
_CAVEAT = " The call may have taken effect all the same."


@asynccontextmanager
async def loaded_servers(
    settings: Settings, offer: Callable[[str, list[Tool], str], None]
) -> AsyncIterator[dict[str, "OpenApiServer"]]:
    """Keeps every document loaded until the block ends. The tools that all turns share go to `offer`."""
    # A cookie that one user's call is given must not be kept for another's.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    async with httpx.AsyncClient(transport=Transport(), cookies=no_cookies) as http:
        servers = {name: OpenApiServer(name, each, http, offer) for name, each in settings.openapi.items()}
        await asyncio.gather(*(server.load() for server in servers.values()))
        for name, server in servers.items():
            # An application may start after the worker, but a file will not mend itself.
            if server.failure and not server.has_url:
                raise StartupError(f"`openapi.{name}.spec` in the settings file: {server.failure}")
        async with in_background(*(server.keep_loaded() for server in servers.values())):
            yield servers


class OpenApiServer:
    def __init__(
        self,
        name: str,
        settings: OpenApiSettings,
        http: httpx.AsyncClient,
        offer: Callable[[str, list[Tool], str], None],
    ) -> None:
        self.name = name
        # Those of the last document that could be read.
        self.tools: list[Tool] = []
        self.left_out: dict[str, str] = {}
        # Why the last try to read the document failed, or None if it worked.
        self.failure: str | None = None
        self.has_url = settings.spec.startswith(("http://", "https://"))
        self._settings, self._http, self._offer = settings, http, offer
        configured = reveal_headers(settings.headers, f"The OpenAPI server {name}")
        self._headers = _HEADERS | {header.lower(): value for header, value in configured.items()}
        self._loaded: bytes | None = None

    async def keep_loaded(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS if self._loaded is None else self._settings.refresh_seconds)
            await self.load()

    async def load(self) -> None:
        """Reads the document, and replaces the tools if it has changed. After a failure they stay."""
        try:
            if (data := await self._read()) != self._loaded:
                self.tools, self.left_out = await asyncio.to_thread(self._make_tools, data)
                self._loaded = data
                log.info("openapi_loaded", server=self.name, tools=len(self.tools))
                for operation, cause in self.left_out.items():
                    log.warning("openapi_operation_left_out", server=self.name, id=operation, cause=cause)
                if not self._settings.is_per_user:
                    self._offer(self.name, self.tools, "")
            self.failure = None
        except Exception as error:
            cause = str(error) if isinstance(error, Unusable) else type(error).__name__
            failure = f"its document cannot be read: {cause}"
            if failure != self.failure:
                is_expected = isinstance(error, (Unusable, OSError, *NO_ANSWER))
                log.warning("openapi_not_loaded", server=self.name, cause=cause, exc_info=not is_expected)
            self.failure = failure

    async def _read(self) -> bytes:
        spec, max_bytes = self._settings.spec, self._settings.max_spec_bytes
        if self.has_url:
            # The headers may hold a key, which is for the API's own host.
            is_own = _origin(spec) == _origin(self._settings.base_url)
            async with asyncio.timeout(_LOAD_SECONDS):
                request = httpx.Request("GET", spec, headers=self._headers if is_own else _HEADERS)
                response, data = await self._send(request, max_bytes)
            if not response.is_success:
                raise Unusable(f"HTTP {response.status_code} {response.reason_phrase}")
        else:
            data = await asyncio.to_thread(_read_file, Path(spec), max_bytes)
        if len(data) > max_bytes:
            raise Unusable(f"it is larger than `max_spec_bytes` ({max_bytes})")
        return data

    def _make_tools(self, data: bytes) -> tuple[list[Tool], dict[str, str]]:
        document = read_document(data, self._settings)
        return [self._as_tool(each) for each in document.operations], document.left_out

    def _as_tool(self, operation: Operation) -> Tool:
        only_reads = operation.endpoint.method == "GET"
        return Tool(
            name=name_for_providers(self.name, operation.id),
            description=operation.description,
            parameters=operation.parameters,
            effect=Effect.NONE if only_reads else Effect.OUTSIDE,
            run=partial(self._call, operation.endpoint),
            check=partial(self._check, operation.endpoint),
            asks_first=not only_reads,
        )

    async def _check(
        self, endpoint: Endpoint, _: ToolContext, arguments: dict[str, Any]
    ) -> ToolResult | None:
        try:
            build_request(endpoint, arguments, self._settings.base_url, {})
        except BadArguments as problem:
            return _not_made(f"Bad arguments. {problem}")
        return None

    async def _call(self, endpoint: Endpoint, context: ToolContext, arguments: dict[str, Any]) -> ToolResult:
        headers, max_bytes = self._headers, self._settings.max_reply_bytes
        if self._settings.is_per_user:
            headers = headers | {"authorization": f"Bearer {context.tokens[self.name]()}"}
        caveat = "" if endpoint.method == "GET" else _CAVEAT
        try:
            request = build_request(endpoint, arguments, self._settings.base_url, headers)
            response, body = await self._send(request, max_bytes)
        except BadArguments as problem:
            return _not_made(f"Bad arguments. {problem}")
        except httpx.ConnectError:
            return _not_made(f"The server {self.name} cannot be reached.")
        except httpx.HTTPError:
            return ToolResult(f"The connection to the server {self.name} was lost.{caveat}", is_error=True)
        text = without_keys(_as_text(response, body[:max_bytes]), keys_among(headers))
        if len(body) > max_bytes:
            text += "\n[cut: the rest is left out]"
        return _as_result(response, text, caveat)

    async def _send(self, request: httpx.Request, max_bytes: int) -> tuple[httpx.Response, bytes]:
        """Sends a request once. Stops reading the reply as soon as it is longer than `max_bytes`."""
        body = bytearray()
        async with aclosing(await self._http.send(request, stream=True, follow_redirects=False)) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > max_bytes:
                    break
        return response, bytes(body)


def _as_text(response: httpx.Response, body: bytes) -> str:
    media_type = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    if body and not (is_json(media_type) or media_type.startswith("text/") or media_type.endswith(_TEXTUAL)):
        return f"[{media_type} left out: only text can be shown]"
    return body.decode(response.encoding or "utf-8", errors="replace")


def _as_result(response: httpx.Response, text: str, caveat: str) -> ToolResult:
    status = f"The server answered HTTP {response.status_code} {response.reason_phrase}."
    if response.is_success:
        return ToolResult(text or status)
    if response.is_redirect:
        return ToolResult(f"{status} Redirects are not followed.{caveat}", is_error=True)
    if (wait := response.headers.get("retry-after", "")).isdigit():
        status += f" It may be tried again in {wait} s."
    if response.is_server_error:
        status += caveat
    # A proxy's error page tells the model nothing that the status does not.
    if text.strip() and "html" not in response.headers.get("content-type", ""):
        status += f" It said: {cut(text, _MAX_ERROR_BYTES)}"
    return ToolResult(status, is_error=True)


def _not_made(why: str) -> ToolResult:
    return ToolResult(f"{why} The call was not made.", is_error=True, was_run=False)


def _origin(url: str) -> tuple[str, bytes]:
    return httpx.URL(url).scheme, httpx.URL(url).netloc


def _read_file(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        return file.read(max_bytes + 1)
