"""Calls the indexer's internal routes, for gateways and workers."""

import asyncio
from collections.abc import AsyncIterator
from typing import IO, TypeVar

import httpx
import msgspec
import structlog

from shared.errors import Invalid, Unavailable
from shared.http import NO_ANSWER
from shared.notes.content import FileText
from shared.notes.pieces import PIECE_BYTES
from shared.notes.search import ChatHit, Found, Hit, Search
from shared.service.requests import trace_headers
from shared.settings import Settings

log = structlog.get_logger()

T = TypeVar("T")

# How long an attachment may wait for a reader, and then be read. Proxies give its upload little more.
READ_WAIT_SECONDS, READ_SECONDS = 20, 60


class IndexerClient:
    def __init__(self, settings: Settings, http: httpx.AsyncClient) -> None:
        self._url = settings.indexer_url
        self._token = settings.internal_token
        self._http = http

    async def check(self) -> None:
        """Checks that the indexer answers. Unlike its `/readyz`, this also fails on a wrong token."""
        await self._call("GET", "/internal/ready", seconds=2)

    async def search(self, search: Search) -> Found[Hit]:
        return await self._search("/internal/search", search, Found[Hit])

    async def search_chats(self, search: Search) -> Found[ChatHit]:
        return await self._search("/internal/search-chats", search, Found[ChatHit])

    async def _search(self, path: str, search: Search, shape: type[Found[T]]) -> Found[T]:
        reply = await self._call("POST", path, seconds=15, body=msgspec.to_builtins(search))
        found = msgspec.json.decode(reply, type=shape)
        if search.mode == "vectors" and found.mode != "vectors":
            raise Unavailable("The embedder")
        return found

    async def drop_now(self) -> None:
        """Asks the indexer to remove deleted chunks from the vector store, and waits until it has."""
        await self._call("POST", "/internal/drop", seconds=10)

    async def read_file(self, ending: str, file: IO[bytes]) -> FileText:
        """Asks the indexer for a file's text. `ending` is its extension. Raises `Invalid` if unreadable."""

        async def pieces() -> AsyncIterator[bytes]:
            while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield piece

        seconds = READ_WAIT_SECONDS + READ_SECONDS + 5
        reply = await self._call("POST", f"/internal/read/file{ending}", seconds=seconds, content=pieces())
        text, error = msgspec.json.decode(reply, type=tuple[FileText | None, tuple[str, str] | None])
        if error:
            raise Invalid(*error)
        assert text
        return text

    async def _call(
        self,
        method: str,
        path: str,
        *,
        seconds: float,
        body: object = None,
        content: AsyncIterator[bytes] | None = None,
    ) -> bytes:
        headers = trace_headers()
        if self._token:
            headers["authorization"] = f"Bearer {self._token.get_secret_value()}"
        try:
            async with asyncio.timeout(seconds):
                response = await self._http.request(
                    method, self._url + path, json=body, content=content, headers=headers, timeout=seconds
                )
        except NO_ANSWER as error:
            raise Unavailable("The indexer") from error
        if response.status_code == httpx.codes.UNAUTHORIZED:
            log.error("indexer_refused_token", setting="ANABRANCH_INTERNAL_TOKEN")
        if not response.is_success:
            raise Unavailable("The indexer")
        return response.content
